import { readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { copyModel, hasCuda, randomIds, sharedDeltafin, sharedRunJson } from '../helpers/engine.js';
import { deltafin, K3_MINI, K3_ODD, readVectors, scratchFolder, startDeltafin, testIf } from '../helpers/product.js';

const vector = (name) => readVectors('k3-mini').find((candidate) => candidate.name === name);
const SHARD = 'model-00003-of-000008.safetensors';

test('a chat answer goes to stdout, and the thinking and the notices to stderr', async () => {
  const { code, stdout, stderr } = await deltafin(['run', '--chat', '--stats'], {
    input: '\ufeffWhat are the three largest moons of Saturn?\r\n  \r\n\r',
  });
  expect([code, stdout]).toEqual([0, 'The three largest moons of Saturn are Titan, Rhea and Iapetus.\n']);
  expect(stderr).toContain('The user asks for the three largest moons of Saturn.\n');
  expect(stderr).toMatch(/miniature stand-in.*deltafin setup/);
  expect(stderr).toMatch(/RAM budget .*spine/);
  expect(stderr).toContain(`prefill: ${vector('moons').prompt_ids.length} tokens`);
});

test('--json gives ids with the stop token, text, log-probabilities and reads', async () => {
  const { request, prompt_ids, greedy_ids, top_ids } = vector('no thinking');
  const flags = ['--chat', '--reasoning-effort', 'none', '--logprobs', '5', '--prefetch', 'off'];
  const result = await sharedRunJson([...flags, '--prompt', request.messages[0].content]);
  expect(result).toMatchObject({ prompt_ids, ids: greedy_ids, top_ids, finish_reason: 'stop' });
  expect(result.text).toBe('The capital of Peru is Lima.');
  const { expert_reads, expert_bytes_read, drives, prefill_seconds, decode_seconds } = result.stats;
  expect(expert_bytes_read).toBe(expert_reads * 9792);
  expect(drives).toMatchObject([{ path: K3_MINI, bytes: expert_bytes_read }]);
  expect(Math.min(prefill_seconds, decode_seconds)).toBeGreaterThan(0);
});

test('a prefill reads each expert that it needs once per layer, even with no cache', async () => {
  const trace = join(scratchFolder(), 'trace.jsonl');
  const flags = ['--prompt-ids', randomIds(600).join(), '--max-new', '1', '--cache-gb', '0', '--router-trace', trace];
  const { stats } = await sharedRunJson(flags, { env: { DELTAFIN_ROOT: K3_ODD } });
  const lines = readFileSync(trace, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(Math.max(...lines.map(({ ids }) => ids.length))).toBe(56 * 16);
  expect(stats.expert_reads).toBe(new Set(lines.flatMap(({ layer, ids }) => ids.map((id) => `${layer} ${id}`))).size);
});

test('a seed repeats a sample, and another seed changes it', async () => {
  const sample = async (seed) =>
    (
      await sharedRunJson([
        '--model-root',
        K3_ODD,
        '--prompt',
        'e',
        '--max-new',
        '8',
        '--temperature',
        '1',
        '--seed',
        seed,
      ])
    ).ids;
  const [first, again, other] = [await sample('1'), await sample('1'), await sample('2')];
  expect(again).toEqual(first);
  expect(other).not.toEqual(first);
});

test('Ctrl-C ends a prefill that would take hours, and exits 0', async () => {
  const slow = ['--drive', `${K3_MINI},limit=2kB/s`, '--json'];
  const { child, output, exited } = startDeltafin(['run', '--prompt', 'Once upon a time', ...slow]);
  await new Promise((resolve) => child.stderr.on('data', () => output.stderr.includes('RAM budget') && resolve()));
  child.kill('SIGINT');
  const { code, stdout } = await exited;
  expect(code).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({ ids: [], finish_reason: 'interrupted' });
});

async function expectOneLine(args, cause, start = sharedDeltafin) {
  const { code, stdout, stderr } = await start(['run', ...args]);
  expect(stderr).toMatch(/^deltafin: .*\n$/);
  expect(stderr).toMatch(cause);
  expect([code, stdout]).toEqual([1, '']);
}

test('empty stdin is refused in one line', () => expectOneLine([], /prompt is empty/, deltafin));

test.each([
  [['--chat', '--prompt', ' '], /prompt is empty/],
  [['--prompt-ids', '1,2048'], /2048 is out of range/],
  [['--prompt-ids', '1,x'], /--prompt-ids/],
  [['--prompt-ids', '1', '--prompt', 'a'], /cannot be used with/],
  [['--prompt', 'a', '--max-new', '1.5'], /--max-new.*whole number/],
  [['--prompt', 'a', '--device', 'tpu'], /--device/],
  [['--prompt', 'a', '--ram-gb', '0.01'], /needs about .* of RAM.*--ram-gb/],
  [['--prompt', 'a', '--spine', 'int8'], /convert-spine-int8/],
  [['--prompt', 'a', '--router-trace', '/no/such/folder/trace'], /router trace/],
  [['--prompt-ids', '1,2,3', '--context', '3'], /no room in the context/],
  [['--prompt', 'a', '--model-root', '/no/such/model'], /no\/such\/model/],
])('%j is refused in one line', (args, cause) => expectOneLine(args, cause));

testIf(!hasCuda(), 'this host has a CUDA device')('--device cuda is an error without a GPU', () =>
  expectOneLine(['--prompt', 'a', '--device', 'cuda'], /cannot use --device cuda/),
);

const editConfig = (from, to) => (root) =>
  writeFileSync(join(root, 'config.json'), readFileSync(join(root, 'config.json'), 'utf8').replace(from, to));

test.each([
  ['a missing shard', (root) => rmSync(join(root, SHARD)), /00003.*missing|missing.*00003/],
  ['a truncated shard', (root) => truncateSync(join(root, SHARD), 300_000), /00003.*truncated/],
  [
    'an LFS pointer',
    (root) => writeFileSync(join(root, SHARD), 'version https://git-lfs.github.com/spec/v1\n'),
    /00003.*LFS/,
  ],
  ['a wrong shape', editConfig('"intermediate_size": 160', '"intermediate_size": 192'), /shape/],
  ['an unsupported config', editConfig('"kimi_k3"', '"kimi_k31"'), /model_type/],
])('%s is refused in one line', async (_, damage, cause) => {
  const root = copyModel(K3_ODD);
  damage(root);
  await expectOneLine(['--model-root', root, '--prompt', 'a'], cause);
});
