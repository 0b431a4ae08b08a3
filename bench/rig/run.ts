// Runs the rig's scenarios as the arms of a benchmark run, saving as it goes.
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { startEngine } from '../../coordinator/engine.js';
import type { EngineOptions } from '../../coordinator/types.js';
import type { PlannerDrive } from '../../placement/planner/planner.js';
import { REFERENCE_DRIVES } from '../drives/reference-drives.js';
import { measureMachine } from '../harness/ceilings.js';
import { timeGeneration } from '../harness/generation.js';
import { emptyRun, saveRun, type Arm, type BenchRun, type Ceilings } from '../harness/record.js';
import type { SyntheticShape } from '../synth/config.js';
import { RigMachine } from './machine.js';
import type { ScenarioName } from './names.js';
import { SCENARIOS, type Rig } from './scenarios.js';

export interface RigOrder {
  readonly shape: SyntheticShape;
  /** Default: the reference drives. */
  readonly drives?: readonly PlannerDrive[];
  readonly scenarios: readonly ScenarioName[];
  readonly options: EngineOptions;
  /** The user's engine flags, by name. */
  readonly flags: Arm['flags'];
  readonly trace?: string;
  readonly maxTokens?: number;
  readonly file: string;
  readonly signal?: AbortSignal;
  readonly onArm: (arm: Arm) => void;
}

function flagsOf({ cacheGb, prefetch, vramGb, spine, context }: EngineOptions): Arm['flags'] {
  const flags = {
    'cache-gb': cacheGb,
    prefetch: prefetch === false ? 'off' : undefined,
    'vram-gb': vramGb,
    spine,
    context,
  };
  return Object.fromEntries(
    Object.entries(flags).filter((flag): flag is [string, string | number] => flag[1] !== undefined),
  );
}

/** So that a scenario's peak RAM is not an earlier one's. Only Linux can do it. */
const resetPeakMemory = (): Promise<void> => writeFile('/proc/self/clear_refs', '5').catch(() => undefined);

export async function runRigScenarios(order: RigOrder): Promise<BenchRun> {
  const { shape, options, trace, maxTokens = Infinity } = order;
  const run: BenchRun = { ...emptyRun(order.maxTokens ?? 0, false), rig: 'reference' };
  const machine = await RigMachine.create(
    shape,
    order.drives ?? REFERENCE_DRIVES,
    existsSync('/dev/shm') ? '/dev/shm' : tmpdir(),
  );
  let measured: Omit<Ceilings, 'drives'> | undefined;

  const withEngine: Rig['withEngine'] = async ({ options: fixed, drives = 'timed', drafters }, use) => {
    const source = { ...(await machine.source(fixed.spine ?? options.spine, drives)), drafters };
    const ceilings = { ...(measured ??= await measureMachine(source, options)), drives: machine.ratesOf(drives) };
    await resetPeakMemory();
    const startedAt = performance.now();
    const engine = await startEngine(source, { ...options, draft: 'off', ...fixed });
    const loadSeconds = (performance.now() - startedAt) / 1000;
    machine.onRoutes = undefined;
    await use(async ({ name, promptIds, passes, simulatesAcceptance }) => {
      const tokens = 1 + Math.min(passes, maxTokens);
      // With no limit of its own, the last pass is drafted like the others and no end state is saved.
      const request = { promptIds, signal: order.signal };
      const { setting, trial } = await timeGeneration(engine, source, request, loadSeconds, tokens);
      const { decode } = trial;
      if (simulatesAcceptance) decode.simulated_tokens = (decode.passes ?? 0) + (decode.drafts ?? 0);
      const seconds = loadSeconds + trial.prefill.seconds + trial.decode.seconds;
      const flags = { ...order.flags, ...flagsOf(fixed) };
      const arm = {
        ...setting,
        name,
        flags,
        monitoring: false,
        ceilings,
        trials: [{ ...trial, process_seconds: seconds }],
      };
      run.arms.push(arm);
      await saveRun(order.file, run);
      order.onArm(arm);
    }).finally(() => engine.close());
  };

  try {
    for (const scenario of order.scenarios)
      await SCENARIOS[scenario]({ machine, options, trace, maxTokens, withEngine });
  } finally {
    await machine.close();
  }
  return run;
}
