// Formats the report of `doctor --report` as text for the terminal.
import { describeReport } from '../../setup/doctor/describe.js';
import { formatRate } from '../../support/units.js';
import { formatSeconds } from '../harness/text.js';
import { kernelTable } from '../kernels/table.js';
import { faultsOf, type DeviceMeasurements } from './device.js';
import type { GpuMeasurements } from './gpus.js';
import type { DriveRates, MachineReport } from './report.js';

function describeDrives({ bytes_per_second: rates, failure }: DriveRates): string {
  const lines = rates.map(({ alone, together }, at) => {
    const shared = rates.length > 1 ? `, and ${formatRate(together)} beside the others` : '';
    return `Drive ${at + 1} reads ${formatRate(alone)}${shared}.`;
  });
  return failure ?? lines.join('\n');
}

function describeGpu({ name, description, upload_bytes_per_second: rate = 0, failure }: GpuMeasurements): string {
  return failure ? `FAILED: ${name}: ${failure}` : `${name} (${description}) takes uploads at ${formatRate(rate)}.`;
}

function describeDevice(device: DeviceMeasurements): string[] {
  const { description, memory_bytes_per_second, kernels, after_idle: waking, stopped } = device;
  const lines = device.long_launches.flatMap(({ name, seconds, failure }) =>
    failure === undefined && seconds !== undefined ? `Long launch "${name}" passed in ${formatSeconds(seconds)}.` : [],
  );
  if (waking) {
    const [first, next] = [waking.first_seconds, waking.next_seconds].map((seconds) => formatSeconds(seconds));
    lines.push(`After a pause a large copy took ${first}, and the next one ${next}.`);
  }
  const cases = device.full_conformance;
  if (cases.length > 0) {
    const passed = cases.filter(({ failure }) => failure === undefined).length;
    lines.push(`${passed} of ${cases.length} conformance cases at K3’s sizes passed.`);
  }
  lines.push(...faultsOf(device).map((fault) => `FAILED: ${fault}`));
  if (stopped && !stopped.is_fault) lines.push(`The measurements are incomplete: ${stopped.reason}.`);
  const table = memory_bytes_per_second ? kernelTable({ device: description, memory_bytes_per_second, kernels }) : '';
  return [table, lines.join('\n')];
}

export function describeMachineReport(report: MachineReport): string {
  const { drives, gpus = [], device } = report;
  return [
    describeReport(report),
    drives && describeDrives(drives),
    gpus.map(describeGpu).join('\n'),
    ...(device ? describeDevice(device) : []),
  ]
    .filter(Boolean)
    .join('\n\n');
}
