import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { NeededBytes } from '../../bench/harness/needed-bytes.js';
import { faultOf } from '../../bench/harness/oracle.js';
import { timePeer } from '../../bench/harness/peer.js';
import { MAX_BINS, Timeline } from '../../bench/harness/timeline.js';
import { spreadOf } from '../../bench/harness/spread.js';
import { parseArms } from '../../cli/bench/arms.js';

const limits = (timeoutSeconds = 60) => ({ timeoutSeconds, signal: new AbortController().signal });

test('a spread has the median of an odd or an even count', () => {
  expect(spreadOf([10, 2, 9])).toEqual({ median: 9, min: 2, max: 10 });
  expect(spreadOf([10, 2, 9, 4])).toEqual({ median: 6.5, min: 2, max: 10 });
});

test('a timeline spreads a read over its time, and leaves out one that failed', () => {
  const timeline = new Timeline(2, 100);
  timeline.add({ drive: 1, bytes: 400, issuedAt: 100.5, endedAt: 102.5, failed: false });
  timeline.add({ drive: 0, bytes: 400, issuedAt: 100, endedAt: 101, failed: true });
  expect(timeline.until(103)).toEqual({
    bin_seconds: 0.001,
    bytes: [
      [0, 0, 0, 0],
      [100, 200, 100, 0],
    ],
  });
});

test('a timeline of any length keeps every byte in few bins', () => {
  const read = fc.record({ drive: fc.nat(2), bytes: fc.nat(2e7), issuedAt: fc.nat(1e7), took: fc.nat(1e4) });
  const keepsBytes = (reads) => {
    const timeline = new Timeline(3, 0);
    for (const { took, ...rest } of reads) timeline.add({ ...rest, endedAt: rest.issuedAt + took, failed: false });
    const { bytes } = timeline.until(Math.max(0, ...reads.map(({ issuedAt, took }) => issuedAt + took)));
    for (const [drive, bins] of bytes.entries()) {
      const wanted = reads.reduce((sum, each) => sum + (each.drive === drive ? each.bytes : 0), 0);
      expect(bins.length).toBeLessThanOrEqual(MAX_BINS);
      expect(Math.abs(bins.reduce((sum, bin) => sum + bin) - wanted)).toBeLessThanOrEqual(MAX_BINS / 2);
    }
  };
  fc.assert(fc.property(fc.array(read), keepsBytes), { seed: 5 });
});

test('the oracle names the first wrong token, and an answer that changes', () => {
  const trial = { ids: [4, 5], text: ' Paris' };
  expect(faultOf(trial, trial, { text: 'Paris\r\n', ids: [4, 5] })).toBeUndefined();
  expect(faultOf(trial, trial, { text: 'Par' })).toMatch(/--expect-text is "Par"/);
  expect(faultOf(trial, trial, { ids: [4, 6] })).toMatch(/token 2 is 5, not 6/);
  expect(faultOf(trial, trial, { ids: [4, 5, 6] })).toMatch(/token 3 is missing/);
  expect(faultOf(trial, trial, { ids: [] })).toMatch(/token 1 is 4/);
  expect(faultOf(trial, { ids: [3, 5] }, {})).toMatch(/changed between two identical runs: token 1/);
});

test('an arm’s flags replace the command line’s, and any quoted path arrives as written', () => {
  const arrives = (path) => {
    const quoted = `'${path.replaceAll("'", `'\\''`)}'`;
    const [{ options }] = parseArms([`a=--drive=${quoted}  --threads "2"`], { drive: ['x'], threads: 1, cacheGb: 3 });
    expect(options).toMatchObject({ drives: [path], threads: 2, cacheGb: 3 });
  };
  fc.assert(fc.property(fc.string(), arrives), { seed: 5 });
});

test('a prompt reaches a peer as text', async () => {
  const prompt = `$(exit 1); "it's" \`false\``;
  const command = `test "\${#BENCH_PROMPT}" = ${prompt.length}`;
  const trial = await timePeer(command, { prompt, promptIds: [1], tokens: 4 }, limits());
  expect(trial).toMatchObject({ tokens: 4, first_token_seconds: null });
});

test('a peer that fails or hangs says so', async () => {
  const question = { prompt: '', promptIds: [1], tokens: 1 };
  await expect(timePeer('echo no model >&2; exit 3', question, limits())).rejects.toThrow('exited with 3: no model');
  await expect(timePeer('sleep 600 & sleep 600', question, limits(0.05))).rejects.toThrow('--timeout of 0.05 s');
});

test('a floor counts the packed bytes of needed experts, and none of wrong guesses or of failed reads', () => {
  const needed = new NeededBytes(100);
  const read = (layer, expert, ...pieces) => pieces.forEach((bytes) => needed.noteRead({ layer, expert, bytes }));
  read(1, 7, 40, 47);
  read(1, 8, 87);
  read(1, 9, 87); // A wrong guess that was read whole.
  read(1, 10, 30); // One that was cancelled.
  needed.noteRead({ layer: 1, expert: 7, bytes: 40, failed: true });
  read(2, 7, 20);
  needed.noteLayer({ layer: 1, reads: 2 });
  expect(needed.total).toBe(2 * 87);
  read(2, 7, 67);
  needed.noteLayer({ layer: 2, reads: 1 });
  needed.noteLayer({ layer: 1, reads: 0 });
  expect(needed.total).toBe(3 * 87);
});
