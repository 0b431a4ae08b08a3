// `deltafin bench kernels`.
import type { Command } from 'commander';
import type { DeviceChoice } from '../../coordinator/types.js';
import { oneDeviceOption, runOption } from './options.js';
import { warn } from '../common/terminal.js';

interface KernelFlags {
  readonly device?: DeviceChoice;
  readonly threads?: number;
  readonly only?: string;
  readonly json?: boolean;
}

async function benchKernelsCommand({ device, threads, only, json }: KernelFlags): Promise<void> {
  const { selectBackend } = await import('../../gpu-worker/backend/select.js');
  const { openBackend } = await import('../../gpu-worker/backend/device.js');
  const { benchKernels } = await import('../../bench/kernels/kernels.js');
  const { kernelTable } = await import('../../bench/kernels/table.js');
  const backend = openBackend(await selectBackend({ device, threads, onWarning: warn }));
  try {
    const report = benchKernels(backend, { only });
    console.log(json ? JSON.stringify(report) : kernelTable(report));
  } finally {
    backend.close();
  }
}

export function registerBenchKernels(bench: Command): void {
  bench
    .command('kernels')
    .description('time each kernel at K3’s shapes, beside the measured memory bandwidth')
    .addOption(oneDeviceOption())
    .addOption(runOption('threads'))
    .option('--only <text>', 'only the kernels whose name contains this')
    .option('--json', 'print one JSON object')
    .action(benchKernelsCommand);
}
