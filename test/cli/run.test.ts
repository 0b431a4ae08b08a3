import { spawnSync } from 'node:child_process';
import { existsSync, openSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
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

test('a seeded sample is what the first release gave', async () => {
  const flags = ['--model-root', K3_ODD, '--prompt', 'e', '--max-new', '12', '--temperature', '1.3', '--seed', '5'];
  expect((await sharedRunJson(flags)).ids).toEqual([254, 10, 511, 508, 205, 331, 449, 199, 243, 360, 341, 225]);
  expect((await sharedRunJson([...flags, '--top-p', '0.8'])).ids).toEqual([
    322, 484, 502, 172, 431, 130, 452, 215, 180, 311, 423, 21,
  ]);
});

test('the sampling flags, --stop, --n and usage', async () => {
  const france = ['--prompt', 'The capital of France is', '--max-new', '6', '--threads', '1'];
  const neutral = ['--top-k', '1', '--min-p', '0.5', '--presence-penalty', '0.1', '--frequency-penalty', '-0.1'];
  const { stdout } = await sharedDeltafin([
    'run',
    ...france,
    ...neutral,
    '--temperature',
    '2',
    '--n',
    '2',
    '--stop',
    '?',
    '--stop',
    '.',
  ]);
  expect(stdout).toBe(' Paris\n\n Paris\n');
  const biased = ['--logit-bias', '300=100', '--logit-bias', '301=60', '--repetition-penalty', '1000', '--n', '2'];
  const { ids, choices, usage, prompt_ids } = await sharedRunJson([...france, ...biased]);
  expect(ids.slice(0, 2)).toEqual([300, 301]);
  expect(choices.map((choice) => choice.ids)).toEqual([ids, ids]);
  expect(usage).toEqual({
    prompt_tokens: prompt_ids.length,
    completion_tokens: 12,
    total_tokens: prompt_ids.length + 12,
  });
});

test('--json-schema, --thinking-budget and --partial', async () => {
  const japan = ['--chat', '--prompt', 'What is the capital of Japan?', '--threads', '1'];
  const schema = join(scratchFolder(), 'schema.json');
  writeFileSync(schema, '\ufeff{\r\n"enum": ["Tokyo"]\r\n}\r\n');
  expect(await sharedRunJson([...japan, '--json-schema', schema, '--thinking-budget', '0'])).toMatchObject({
    text: expect.stringMatching(/^\s*"Tokyo"\s*$/),
    reasoning_content: '',
    finish_reason: 'stop',
  });
  const partial = ['--partial', 'The capital of Japan', '--reasoning-effort', 'none'];
  expect((await sharedRunJson([...japan, ...partial])).text).toBe(' is Tokyo.');
});

test('a router trace that ends in a torn line goes on in a new one', async () => {
  const trace = join(scratchFolder(), 'trace.jsonl');
  writeFileSync(trace, '{"step":0,"lay');
  for (let run = 0; run < 2; run++)
    await sharedRunJson(['--prompt-ids', '1', '--max-new', '1', '--router-trace', trace]);
  const [torn, ...lines] = readFileSync(trace, 'utf8').trimEnd().split('\n');
  expect(torn).toBe('{"step":0,"lay');
  expect(lines.map((line) => JSON.parse(line).layer).join('')).toBe('1234567812345678');
});

testIf(existsSync('/dev/full'), 'no /dev/full')('stdout on a full disk is named as the cause', () => {
  const args = [
    join(packageRoot, 'bin/deltafin.js'),
    'run',
    '--model-root',
    K3_MINI,
    '--prompt',
    'The',
    '--max-new',
    '2',
  ];
  const { status, stderr } = spawnSync(process.execPath, args, {
    stdio: ['ignore', openSync('/dev/full', 'w'), 'pipe'],
    env: { ...process.env, DELTAFIN_HOME: scratchFolder() },
    encoding: 'utf8',
  });
  expect([status, stderr]).toEqual([1, expect.stringMatching(/\ndeltafin: .*stdout.*no space.*\n$/)]);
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
  [['--prompt', 'a', '--logit-bias', '5'], /--logit-bias.*42=-100/],
  [['--prompt', 'a', '--logit-bias', '2048=1'], /logit bias.*2048/],
  [['--prompt', 'a', '--thinking-budget', '5'], /--thinking-budget needs --chat/],
  [['--chat', '--prompt', 'a', '--json-schema', '/no/such/schema'], /no\/such\/schema/],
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
  ['an unsupported config', editConfig('"kimi_k3"', '"kimi_k2"'), /model_type/],
])('%s is refused in one line', async (_, damage, cause) => {
  const root = copyModel(K3_ODD);
  damage(root);
  await expectOneLine(['--model-root', root, '--prompt', 'a'], cause);
});
