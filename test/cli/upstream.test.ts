// Command lines and variables written for upstream.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { FLAG_VARIABLES, RETIRED_COMMANDS, RETIRED_FLAGS, RETIRED_VARIABLES } from '../../cli/upstream/names.js';
import { packageRoot } from '../../support/package-root.js';
import { sharedDeltafin } from '../helpers/engine.js';
import { deltafin, scratchFolder } from '../helpers/product.js';
import { expectOneLine, startHub, succeeded } from '../helpers/setup.js';

const PROMPT = ['--prompt', 'The capital of France is', '--max-new', '1'];

test('with no command it runs, reads upstream’s variables, and says which flags it ignores', async () => {
  const trace = join(scratchFolder(), 'trace.jsonl');
  const env = { K3_DEV: 'cpu', K3_SPINE: 'auto', K3_MOE: 'cpu', K3_REASONING_EFFORT: 'low', K3_TRACE_PATH: trace };
  const flags = [
    '--expert-backend',
    'cpu',
    '--spine-read-threads',
    '4',
    '--router-trace-mode',
    'sync',
    '--layer-profile',
  ];
  const { stdout, stderr } = await succeeded(deltafin([...PROMPT, ...flags], { env }));
  expect(stdout).toContain('Paris');
  expect(stderr.match(/\S+(?= is ignored)/g)).toEqual([...flags.filter((flag) => flag.startsWith('--')), 'K3_MOE']);
  expect(readFileSync(trace, 'utf8')).toContain('"layer":1');
});

test('a flag outranks its variable, and a bad variable is named', async () => {
  expectOneLine(await sharedDeltafin(PROMPT, { env: { K3_DEV: 'tpu' } }), /K3_DEV=tpu is invalid/);
  await succeeded(sharedDeltafin([...PROMPT, '--device', 'cpu'], { env: { K3_DEV: 'tpu' } }));
});

test.each([
  ['fetch-weights --layers 1-40 --experts-only', /deltafin setup --full/],
  ['benchmark --reps 3 --help', /deltafin bench/],
  ['run --events-jsonl events', /--json/],
  ['warm-expert-cache --convert-npz', /\.npz/],
  ['setup-dspark --destination somewhere', /--draft-model/],
  ['rnu', /unknown command/],
])('deltafin %s names its replacement in one line', async (line, advice) => {
  expectOneLine(await sharedDeltafin(line.split(' '), { env: { HF_ENDPOINT: (await startHub()).endpoint } }), advice);
});

test('the docs name everything that is mapped', () => {
  const page = readFileSync(join(packageRoot, 'docs/upstream.md'), 'utf8');
  const names = [
    ...RETIRED_COMMANDS.map(([name]) => name),
    ...RETIRED_FLAGS.flatMap(({ flags }) => flags.map((flag) => flag.split(' ')[0])),
    ...FLAG_VARIABLES.map(([name]) => name),
    ...RETIRED_VARIABLES.flatMap((entry) => entry.names),
  ];
  expect(names.filter((name) => !page.includes(`\`${name}\``))).toEqual([]);
});
