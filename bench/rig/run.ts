// Runs the rig's scenarios as the arms of a benchmark run, saving as it goes.
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { startEngine } from '../../coordinator/engine.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { describeHardware } from '../../setup/prediction/hardware.js';
import { predict } from '../../setup/prediction/prediction.js';
import { measureMachine } from '../harness/ceilings.js';
import { emptyRun, saveRun, type Arm, type BenchRun, type Ceilings } from '../harness/record.js';
import type { SyntheticShape } from '../synth/config.js';
import { limitedTo, type Machine } from './machines.js';
import { RigModel } from './model.js';
import type { MachineName, ScenarioName } from './names.js';
import type { Rig } from './rig.js';
import { SCENARIOS } from './scenarios.js';

export interface RigOrder {
  readonly shape: SyntheticShape;
  readonly machine: Machine;
  readonly machineName?: MachineName;
  readonly packsExperts: boolean;
  readonly scenarios: readonly ScenarioName[];
  readonly options: EngineOptions;
  /** The user's engine flags, by name. */
  readonly flags: Arm['flags'];
  readonly trace?: string;
  readonly usage?: readonly string[];
  readonly maxTokens?: number;
  readonly file: string;
  readonly signal?: AbortSignal;
  readonly onArm: (arm: Arm) => void;
}

function flagsOf(options: EngineOptions, packsExperts: boolean): Arm['flags'] {
  const flags = {
    'cache-gb': options.cacheGb,
    prefetch: options.prefetch === false ? 'off' : undefined,
    'vram-gb': options.vramGb,
    'ram-gb': options.ramGb,
    spine: options.spine,
    context: options.context,
    'pack-spine': options.packSpine,
    'pack-experts': packsExperts ? 'on' : 'off',
  };
  return Object.fromEntries(
    Object.entries(flags).filter((flag): flag is [string, string | number] => flag[1] !== undefined),
  );
}

/** So that a scenario's peak RAM is not an earlier one's. Only Linux can do it. */
const resetPeakMemory = (): Promise<void> => writeFile('/proc/self/clear_refs', '5').catch(() => undefined);

export async function runRigScenarios(order: RigOrder): Promise<BenchRun> {
  const { shape, machine, trace, usage = [], signal, maxTokens = Infinity } = order;
  const options = limitedTo(machine, order.options);
  const run: BenchRun = { ...emptyRun(order.maxTokens ?? 0, false), rig: 'reference', machine: order.machineName };
  const hardware = await describeHardware({ ...machine, device: options.device });
  const model = await RigModel.create(shape, machine, existsSync('/dev/shm') ? '/dev/shm' : tmpdir());
  let measured: Omit<Ceilings, 'drives'> | undefined;

  const withEngine: Rig['withEngine'] = async (setting, use) => {
    const { drives = 'timed', packsExperts = order.packsExperts, drafters } = setting;
    const engineOptions = { ...options, draft: 'off', ...setting.options } as const;
    const source = { ...(await model.source(engineOptions.spine, drives, packsExperts)), drafters };
    const driveRates = model.ratesOf(drives);
    measured ??= await measureMachine(source, options);
    const { speed } = predict({ config: model.config, hardware, driveRates, packsExperts, options: engineOptions });
    const labels = {
      flags: {
        ...order.flags,
        ...flagsOf(engineOptions, packsExperts),
        ...(machine.latencyTail && { 'latency-tail': 'on' }),
      },
      monitoring: false,
      ceilings: { ...measured, drives: driveRates, spine_on_drives: true },
      predicted: speed && {
        tokens_per_second: speed.tokens_per_second,
        first_token_seconds: speed.first_token_seconds,
      },
    };

    await resetPeakMemory();
    const startedAt = performance.now();
    const engine = await startEngine(source, engineOptions);
    const loadSeconds = (performance.now() - startedAt) / 1000;
    model.onRoutes = undefined;
    await use(async (name, time) => {
      const timed = await time({ engine, source, loadSeconds });
      const { prefill, decode } = timed.trial;
      const trial = { ...timed.trial, process_seconds: loadSeconds + prefill.seconds + decode.seconds };
      const arm = { ...timed.setting, name, ...labels, trials: [trial] };
      run.arms.push(arm);
      await saveRun(order.file, run);
      order.onArm(arm);
    }, engine.info).finally(() => engine.close());
  };

  try {
    for (const scenario of order.scenarios)
      await SCENARIOS[scenario]({ model, options, trace, usage, maxTokens, signal, withEngine });
  } finally {
    await model.close();
  }
  return run;
}
