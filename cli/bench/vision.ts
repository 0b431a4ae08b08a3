// `deltafin bench vision`.
import { InvalidArgumentError, type Command } from 'commander';
import type { DeviceChoice } from '../../coordinator/types.js';
import type { Size } from '../../model/vision/picture.js';
import { integerIn } from '../common/arguments.js';
import { warn } from '../common/terminal.js';
import { oneDeviceOption, runOption } from './options.js';

interface VisionFlags {
  readonly device?: DeviceChoice;
  readonly threads?: number;
  readonly size?: readonly Size[];
  readonly blocks: number;
  readonly reps: number;
  readonly json?: boolean;
}

const GPU_SIZES = [
  { width: 1920, height: 1080 },
  { width: 4032, height: 3024 },
];
const CPU_SIZES = [{ width: 224, height: 224 }];

function addSize(text: string, earlier: readonly Size[] = []): Size[] {
  const match = /^([1-9]\d{0,4})[x×]([1-9]\d{0,4})$/i.exec(text.trim());
  if (!match) throw new InvalidArgumentError('Give a width and a height, such as 1920x1080.');
  return [...earlier, { width: Number(match[1]), height: Number(match[2]) }];
}

async function benchVisionCommand({ device, threads, size, blocks, reps, json }: VisionFlags): Promise<void> {
  const { selectBackend } = await import('../../gpu-worker/backend/select.js');
  const { openBackend } = await import('../../gpu-worker/backend/device.js');
  const { benchVision, visionTable } = await import('../../bench/vision/vision.js');
  const choice = await selectBackend({ device, threads, onWarning: warn });
  const sizes = size ?? (choice.name === 'cpu' ? CPU_SIZES : GPU_SIZES);
  const backend = openBackend(choice);
  const report = await benchVision(backend, { sizes, blocks, reps }).finally(() => backend.close());
  console.log(json ? JSON.stringify(report) : visionTable(report));
}

export function registerBenchVision(bench: Command): void {
  bench
    .command('vision')
    .description('time the vision tower at K3’s sizes, on synthetic weights and pixels')
    .addOption(oneDeviceOption())
    .addOption(runOption('threads'))
    .option('--size <WxH>', 'an image; repeatable (default: 1920x1080 and 4032x3024, or 224x224 on a CPU)', addSize)
    .option('--blocks <n>', 'how many of the tower’s blocks to run', integerIn(1, 27), 27)
    .option('--reps <n>', 'runs of each image', integerIn(1, 100), 1)
    .option('--json', 'print one JSON object')
    .action(benchVisionCommand);
}
