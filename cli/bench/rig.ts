// The flags of `deltafin bench --rig reference`.
import type { Command } from 'commander';
import {
  DEFAULT_SCENARIOS,
  MACHINE_NAMES,
  REPLAYING,
  SCENARIO_NAMES,
  type MachineName,
  type ScenarioName,
} from '../../bench/rig/names.js';
import { collect, integerIn, oneOf } from '../common/arguments.js';
import { someOf } from './options.js';

export interface RigFlags {
  readonly rig?: 'reference';
  readonly machine?: MachineName;
  readonly packExperts?: 'on' | 'off';
  readonly scenario?: readonly ScenarioName[];
  readonly replay?: string;
  readonly latencyTail?: 'on' | 'off';
  readonly usage?: readonly string[];
  readonly rigModel?: 'k3' | 'k3.1';
  readonly rigLayers?: number;
  readonly rigTokens?: number;
}

export function addRigFlags(bench: Command): Command {
  return bench
    .option('--rig <name>', 'reference: K3’s shapes with synthetic weights, on emulated drives', oneOf(['reference']))
    .option(
      '--scenario <names>',
      `with --rig: some of ${SCENARIO_NAMES.join(',')} (default: the first ${DEFAULT_SCENARIOS.length})`,
      someOf(SCENARIO_NAMES),
    )
    .option(
      '--machine <name>',
      `with --rig: the sizes and drives of ${MACHINE_NAMES.join(', ')} (default: reference)`,
      oneOf(MACHINE_NAMES),
    )
    .option(
      '--pack-experts <on|off>',
      'with --rig: whether the drives hold packed experts (default: on)',
      oneOf(['on', 'off']),
    )
    .option('--replay <trace>', `with --rig: a router trace of Kimi K3, which ${REPLAYING.join(', ')} need`)
    .option(
      '--latency-tail <on|off>',
      'with --rig: give the drives a real one’s slow reads (default: off)',
      oneOf(['on', 'off']),
    )
    .option('--usage <file>', 'with --rig: expert usage to draw a batch’s routes from (default: uniform)', collect)
    .option('--rig-model <name>', 'with --rig: the shapes of k3 or k3.1 (default: k3)', oneOf(['k3', 'k3.1']))
    .option('--rig-layers <n>', 'with --rig: fewer layers than 93, for a smaller machine', integerIn(2, 93))
    .option('--rig-tokens <n>', 'with --rig: at most this many tokens in a measurement', integerIn(1));
}
