// The flags of `deltafin bench --rig reference`.
import type { Command } from 'commander';
import { REPLAYING, SCENARIO_NAMES, type ScenarioName } from '../../bench/rig/names.js';
import { integerIn, oneOf } from '../common/arguments.js';
import { someOf } from './options.js';

export interface RigFlags {
  readonly rig?: 'reference';
  readonly scenario?: readonly ScenarioName[];
  readonly replay?: string;
  readonly rigLayers?: number;
  readonly rigTokens?: number;
}

export function addRigFlags(bench: Command): Command {
  return bench
    .option(
      '--rig <name>',
      'reference: K3’s shapes with synthetic weights, on four emulated drives',
      oneOf(['reference']),
    )
    .option(
      '--scenario <names>',
      `with --rig: some of ${SCENARIO_NAMES.join(',')} (default: all)`,
      someOf(SCENARIO_NAMES),
    )
    .option('--replay <trace>', `with --rig: a router trace of Kimi K3, which ${REPLAYING.join(' and ')} need`)
    .option('--rig-layers <n>', 'with --rig: fewer layers than 93, for a smaller machine', integerIn(2, 93))
    .option('--rig-tokens <n>', 'with --rig: at most this many tokens in a measurement', integerIn(1));
}
