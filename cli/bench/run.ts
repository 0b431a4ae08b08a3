// Runs `deltafin bench` on a model or on the rig, and prints the result.
import { existsSync } from 'node:fs';
import { shareableBlock } from '../../bench/harness/describe.js';
import { figuresOf } from '../../bench/harness/figures.js';
import { runBench } from '../../bench/harness/harness.js';
import { defaultRunFile, MAX_ARMS, type BenchRun } from '../../bench/harness/record.js';
import { MACHINES } from '../../bench/rig/machines.js';
import { FULL_SHAPE } from '../../bench/rig/model.js';
import { DEFAULT_SCENARIOS, REPLAYING } from '../../bench/rig/names.js';
import { runRigScenarios } from '../../bench/rig/run.js';
import { UserError } from '../../support/errors.js';
import { ensureAddonsBuilt } from '../../setup/first-build.js';
import { parseArms, type ArmFlags } from './arms.js';
import type { RigFlags } from './rig.js';
import { progressBar, warn } from '../common/terminal.js';

export interface BenchFlags extends ArmFlags {
  readonly prompt?: string;
  readonly promptIds?: number[];
  readonly chat?: true;
  readonly reasoningEffort?: string;
  readonly maxNew: number;
  readonly reps: number;
  readonly timeout: number;
  readonly arm?: readonly string[];
  readonly peer?: readonly string[];
  readonly expectText?: string;
  readonly expectTokenIds?: number[];
  readonly out?: string;
  readonly json?: boolean;
}

const DEFAULT_PROMPT = 'Once upon a time';
const STOPPING_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** Lets a run that is stopped end its processes and delete its files. */
export function interruption(): AbortSignal {
  const stopping = new AbortController();
  for (const signal of STOPPING_SIGNALS) process.once(signal, () => stopping.abort(new UserError('interrupted')));
  return stopping.signal;
}

/** Returns the file to save the run in. */
async function prepare({ out }: BenchFlags): Promise<string> {
  const file = out ?? defaultRunFile(new Date());
  if (existsSync(file)) throw new UserError(`${file} exists already; give --out a new file`);
  await ensureAddonsBuilt();
  return file;
}

function printRun(run: BenchRun, file: string, flags: BenchFlags): void {
  console.log(flags.json ? JSON.stringify({ ...run, figures: figuresOf(run), file }) : shareableBlock(run));
  if (run.failure !== undefined) throw new UserError(`${run.failure} (the run so far is in ${file})`);
  warn(`saved as ${file}; "deltafin bench report" draws it`);
}

export async function benchModel(flags: BenchFlags): Promise<void> {
  const { prompt, promptIds, chat, reasoningEffort, maxNew, arm = [], peer: peers = [] } = flags;
  const arms = parseArms(arm, flags);
  if (Math.max(arms.length, peers.length) > MAX_ARMS)
    throw new UserError(`give at most ${MAX_ARMS} arms and peers each`);
  if (peers.some((command) => command.trim() === '')) throw new UserError('--peer needs a command');
  const file = await prepare(flags);

  const bar = progressBar('runs');
  const run = await runBench({
    arms,
    peers,
    question: { prompt: prompt ?? (promptIds ? '' : DEFAULT_PROMPT), promptIds, chat, reasoningEffort, maxNew },
    expected: { text: flags.expectText, ids: flags.expectTokenIds },
    reps: flags.reps,
    timeoutSeconds: flags.timeout,
    signal: interruption(),
    file,
    onWarning(message) {
      bar.stop();
      warn(message);
    },
    onProgress: (done, total) => bar.update(done, total),
  }).finally(() => bar.stop());

  printRun(run, file, flags);
}

export async function benchRig(flags: BenchFlags & RigFlags): Promise<void> {
  const file = await prepare(flags);
  const [{ options, flags: named }] = parseArms([], flags);
  const { replay: trace, machine = 'reference' } = flags;
  const run = await runRigScenarios({
    shape: { ...FULL_SHAPE, layers: flags.rigLayers ?? FULL_SHAPE.layers, sparse: flags.rigModel === 'k3.1' },
    scenarios: flags.scenario ?? DEFAULT_SCENARIOS.filter((name) => trace !== undefined || !REPLAYING.includes(name)),
    machine: { ...MACHINES[machine], latencyTail: flags.latencyTail === 'on' },
    machineName: machine,
    packsExperts: flags.packExperts !== 'off',
    options,
    flags: named,
    trace,
    usage: flags.usage,
    maxTokens: flags.rigTokens,
    signal: interruption(),
    file,
    onArm: ({ name }) => warn(`measured: ${name}`),
  });
  printRun(run, file, flags);
}
