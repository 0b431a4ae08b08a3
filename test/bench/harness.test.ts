import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { deltafin, K3_ODD, readVectors, scratchFolder, startDeltafin } from '../helpers/product.js';

const [vector] = readVectors('k3-odd');
const ids = vector.greedy_ids.slice(0, 3);
const MODEL = ['--model-root', K3_ODD, '--device', 'cpu', '--threads', '1', '--draft', 'off'];
const QUESTION = ['--prompt-ids', vector.prompt_ids.join(','), '--max-new', '3'];
const bench = (args, options = {}) => deltafin(['bench', ...MODEL, ...QUESTION, ...args], options);
const total = (values) => values.reduce((sum, value) => sum + value, 0);

test('arms and a peer take turns, and the run is saved with settings, floors and timelines', async () => {
  const [home, cwd] = [scratchFolder(), scratchFolder()];
  const paced = `paced=--cache-gb 0 --prefetch off --monitoring --drive '${K3_ODD},limit=20MB/s'`;
  // The peer notes how many runs of the arms have been saved before it.
  const saved = `$(cat "$DELTAFIN_HOME"/bench/*.json | grep -o 'peak_ram_[b]ytes' | wc -l)`;
  const peer = `echo ${saved} $BENCH_MAX_NEW $BENCH_PROMPT_IDS >> calls`;
  const { code, stdout, stderr } = await bench(
    ['--arm', 'plain=', '--arm', paced, '--peer', peer, '--reps', '2', '--expect-token-ids', ids.join(), '--json'],
    { env: { DELTAFIN_HOME: home }, cwd },
  );
  expect([code, stderr]).toEqual([0, expect.stringContaining('saved as')]);
  const { figures, file, ...run } = JSON.parse(stdout);
  expect(JSON.parse(readFileSync(file, 'utf8'))).toEqual(run);
  expect(readdirSync(home)).toEqual(['bench']);
  expect(readFileSync(join(cwd, 'calls'), 'utf8').trim().split('\n')).toEqual(
    ['2 1', '2 3', '3 1', '3 3'].map((call) => `${call} ${vector.prompt_ids.join()}`),
  );

  const [plain, cold] = run.arms;
  expect(run).toMatchObject({ version: 1, checked: true, peers: [{ name: 'peer', trials: [{}, {}] }] });
  expect(plain).toMatchObject({ monitoring: false, flags: { threads: 1 }, trials: [{ ids }, { ids }] });
  expect(cold).toMatchObject({ monitoring: true, flags: { threads: 1, 'cache-gb': 0 }, trials: [{ ids }, { ids }] });
  expect(plain.trials[1].prefill.cache_misses).toBe(plain.trials[0].prefill.cache_misses);
  expect(plain.trials[0].decode.cache_hits).toBeGreaterThan(0);
  expect(cold.ceilings.drives[0]).toBeLessThanOrEqual(20e6);

  const { prefill, decode, timeline } = cold.trials[0];
  expect(decode).toMatchObject({ tokens: 2, cache_hits: 0 });
  expect(prefill.expert_read_bytes + decode.expert_read_bytes).toBe(cold.drives[0].bytes);
  expect(Math.abs(total(timeline.bytes[0]) - cold.drives[0].bytes)).toBeLessThanOrEqual(100);
  const figure = figures.find(({ of, figure }) => of === 'paced' && figure === 'decode');
  expect(figure.floors.drives).toBeCloseTo(decode.expert_read_bytes / 2 / cold.ceilings.drives[0], 9);
}, 120_000);

test('the printed block names the stand-in and holds no path or prompt', async () => {
  const question = ['--chat', '--reasoning-effort', 'none', '--prompt', 'What is the capital of France?'];
  const trace = join(scratchFolder(), 'private-trace.jsonl');
  const { code, stdout } = await deltafin([
    ...['bench', '--device', 'cpu', '--threads', '1', '--reps', '1', '--router-trace', trace, ...question],
    ...['--expect-text', 'The capital of France is Paris.\n'],
  ]);
  expect(code).toBe(0);
  expect(stdout).toMatch(/\| default +\| decode, per token \|.*\((drives|memory)\).*% +\|/);
  expect(stdout).toMatch(/miniature stand-in.*\n.*--router-trace …; monitoring off/);
  expect(stdout).not.toMatch(/private-trace|France|model\/k3-mini/);
}, 60_000);

test('a wrong answer stops the run, which is saved as failed', async () => {
  const out = join(scratchFolder(), 'new folder', 'run.json');
  const { code, stdout, stderr } = await bench(['--expect-text', 'Paris', '--out', out]);
  expect([code, stdout]).toEqual([1, expect.stringContaining('FAILED')]);
  expect(stderr).toMatch(/^deltafin: the answer is .*, but --expect-text is "Paris".*\n$/);
  expect(JSON.parse(readFileSync(out, 'utf8'))).toMatchObject({
    failure: expect.any(String),
    arms: [{ trials: [{}] }],
  });
}, 60_000);

test('Ctrl-C ends the running peer and keeps what was measured', async () => {
  const cwd = scratchFolder();
  const peer = 'echo $$ > started; mv started pid; exec sleep 600';
  const { child, exited } = startDeltafin(['bench', ...MODEL, ...QUESTION, '--peer', peer, '--out', 'run.json'], {
    cwd,
  });
  while (!existsSync(join(cwd, 'pid')) && child.exitCode === null) await sleep(20);
  child.kill('SIGINT');
  expect(await exited).toMatchObject({ code: 1, stderr: expect.stringContaining('peer: interrupted') });
  expect(() => process.kill(Number(readFileSync(join(cwd, 'pid'), 'utf8')), 0)).toThrow('ESRCH');
  expect(JSON.parse(readFileSync(join(cwd, 'run.json'), 'utf8')).arms[0].trials).toHaveLength(1);
}, 60_000);

test.each([
  [['--arm', '--cache-gb=0'], /needs a short plain name/],
  [['--arm', 'a=', '--arm', 'a=--threads 2'], /two arms are named a/],
  [['--arm', 'a=--cache-gb lots'], /--arm a: .*--cache-gb/],
  [['--arm', 'a=--max-new 3'], /--arm a: unknown option/],
  [['--arm', 'a=--drive "/mnt/x'], /--arm a: a quote is not closed/],
  [['--expect-token-ids', '1,x'], /whole numbers/],
  [['--rig', 'reference'], /--prompt-ids does not go with --rig/],
  [['--rig-layers', '4'], /needs --rig/],
  [['--out', 'taken.json'], /exists already/],
  [['--prompt-ids', '999999'], /999999/],
  [['--timeout', '0.001'], /--timeout/],
  [['kernels', '--device', 'cpu', '--only', 'nothing'], /no kernel/],
])(
  '%j is refused in one line, and nothing is saved',
  async (args, cause) => {
    const [cwd, home] = [scratchFolder(), scratchFolder()];
    writeFileSync(join(cwd, 'taken.json'), 'mine');
    const { code, stdout, stderr } = await bench(args, { cwd, env: { DELTAFIN_HOME: home } });
    expect([code, stdout, stderr.split('\n').length]).toEqual([1, '', 2]);
    expect(stderr).toMatch(cause);
    expect([readdirSync(home), readFileSync(join(cwd, 'taken.json'), 'utf8')]).toEqual([[], 'mine']);
  },
  60_000,
);
