// The kernel benchmark as text.
import { formatRate } from '../../support/units.js';
import type { KernelReport, KernelTiming } from './kernels.js';
import { markdownTable, threeDigits } from '../../support/text-table.js';
import { formatRange, formatSeconds } from '../harness/text.js';

function kernelRow(kernel: KernelTiming, bandwidth: number): string[] {
  const { name, seconds, bytes_per_second: bytesPerSecond, flops_per_second: flopsPerSecond } = kernel;
  const times = [formatSeconds(seconds.median), formatRange(seconds)];
  if (bytesPerSecond) {
    return [name, ...times, formatRate(bytesPerSecond), `${Math.round((100 * bytesPerSecond) / bandwidth)}%`];
  }
  return [name, ...times, flopsPerSecond ? `${threeDigits(flopsPerSecond / 1e12)} TFLOP/s` : '', ''];
}

export function kernelTable({ device, memory_bytes_per_second: bandwidth, kernels }: KernelReport): string {
  const rows = kernels.map((kernel) => kernelRow(kernel, bandwidth));
  return [
    `${device}: a large copy moves ${formatRate(bandwidth)}, read and written. All data is random.`,
    '',
    markdownTable(['Kernel', 'Median', 'Range', 'Rate', 'Of bandwidth'], rows),
  ].join('\n');
}
