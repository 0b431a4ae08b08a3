import { expect, test } from '@jest/globals';
import { benchBulk } from '../../bench/bulk/memory.js';

test('the bulk benchmark runs both commands, and reports their peak memory', async () => {
  const table = await benchBulk({ commands: ['score', 'batch'], lines: [3], signal: new AbortController().signal });
  expect(table).toMatch(/\| score +\| 3 +\| \d{2,3}[\d.]* MB.*\n\| batch +\| 3 +\| \d{2,3}[\d.]* MB/);
});
