// The flags that `setup` and `placement` share.
import { Option, type Command } from 'commander';
import { MAX_DEVICES } from '../../gpu-worker/backend/device-names.js';
import { integerIn, numberIn } from '../common/arguments.js';

export const packExpertsOption = (): Option =>
  new Option(
    '--pack-experts <when>',
    'pack the experts losslessly, to about 0.87 of their size; "on" also converts a store',
  )
    .choices(['auto', 'on', 'off'])
    .default('auto');

export const addMachineFlags = (command: Command): Command =>
  command
    .option('--ram-gb <gb>', 'predict for a machine with this much RAM (default: this machine)', numberIn(0.001, 1e6))
    .option('--vram-gb <gb>', 'predict for a GPU with this much memory, or with 0 for no GPU', numberIn(0, 1e6))
    .option('--gpus <n>', 'predict for this many such GPUs', integerIn(1, MAX_DEVICES));
