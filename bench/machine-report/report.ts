// The report of `doctor --report`: doctor's findings, the drives' rates and the device's measurements, made without a
// model and in a bounded time. docs/platforms.md describes its file.
import { statSync } from 'node:fs';
import { totalmem } from 'node:os';
import { resolve } from 'node:path';
import { measureDrives } from '../../placement/planner/measure.js';
import { examineRuntime, reportOf, type DoctorReport } from '../../setup/doctor/doctor.js';
import { messageOf, UserError } from '../../support/errors.js';
import type { OutputKind } from '../../support/output-file.js';
import { formatDuration } from '../../support/units.js';
import { faultsOf, measureDevice, type DeviceMeasurements } from './device.js';
import { measureGpus, type GpuMeasurements } from './gpus.js';
import { withoutPaths } from './redact.js';

const FORMAT = 'deltafin-doctor-report';
/** Leaves time to start and to write the file within five minutes. */
const TOTAL_SECONDS = 280;
/** Shorter than a run allows, so that two kernel sets that hang still leave time for the rest. */
const PROBE_STEP_SECONDS = 60;

export interface DriveRates {
  /** In the order given. `together` is with all drives read at once. */
  readonly bytes_per_second: readonly { readonly alone: number; readonly together: number }[];
  readonly failure?: string;
}

export interface MachineReport extends DoctorReport {
  readonly format: typeof FORMAT;
  readonly version: 1;
  readonly seconds: number;
  readonly ram_bytes: number;
  readonly drives?: DriveRates;
  /** Each discrete GPU that passed its check. */
  readonly gpus?: readonly GpuMeasurements[];
  /** The first device that a run would use. Absent if none works. */
  readonly device?: DeviceMeasurements;
}

export interface MachineReportOptions {
  /** A folder on each drive to measure. */
  readonly drives: readonly string[];
  readonly totalSeconds?: number;
  readonly onStep: (doing: string) => void;
}

export const MACHINE_REPORT: OutputKind = {
  name: 'a report of doctor',
  matches: (text) => (JSON.parse(text) as { format?: unknown }).format === FORMAT,
};

async function rateDrives(folders: readonly string[]): Promise<DriveRates> {
  try {
    return { bytes_per_second: await measureDrives(folders.map((folder) => ({ location: resolve(folder) }))) };
  } catch (error) {
    // The advice after the cause is about another command's flag.
    return { bytes_per_second: [], failure: messageOf(error).split('; ')[0] };
  }
}

export async function makeMachineReport(options: MachineReportOptions): Promise<MachineReport> {
  const { drives: folders, totalSeconds = TOTAL_SECONDS, onStep } = options;
  const missing = folders.find((folder) => !statSync(folder, { throwIfNoEntry: false })?.isDirectory());
  if (missing !== undefined) throw new UserError(`drive ${missing} is not a folder`);
  const start = performance.now();
  const elapsed = (): number => (performance.now() - start) / 1000;

  onStep('checking the backends');
  const { findings, chosen, gpus: soundGpus } = await examineRuntime(PROBE_STEP_SECONDS);
  const gpus = await measureGpus(soundGpus);
  let drives: DriveRates | undefined, device: DeviceMeasurements | undefined;
  // Without a backend that works, the addon that reads drives may be missing too.
  if (chosen) {
    onStep('measuring the drives');
    drives = await rateDrives(folders);
    const secondsLeft = Math.max(0, totalSeconds - elapsed());
    onStep(`measuring ${chosen.device.description}, for at most ${formatDuration(secondsLeft)}`);
    device = await measureDevice(chosen.target, chosen.device.description, secondsLeft);
  }
  const doctor = reportOf(findings);
  const ok =
    doctor.ok && device !== undefined && faultsOf(device).length === 0 && gpus.every(({ failure }) => !failure);
  return withoutPaths(
    { format: FORMAT, version: 1, ...doctor, ok, seconds: elapsed(), ram_bytes: totalmem(), drives, gpus, device },
    folders,
  );
}
