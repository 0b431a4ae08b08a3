// Lists the GPUs that have memory of their own, each with the rate of its link. A second slot often has fewer lanes.
import { deviceName } from '../../gpu-worker/backend/device-names.js';
import { runWatched } from '../../gpu-worker/backend/probe/watched-child.js';
import type { SoundDevice } from '../../setup/doctor/backends.js';

export interface GpuMeasurements {
  /** As `--device` spells it. */
  readonly name: string;
  readonly description: string;
  readonly total_bytes: number;
  readonly free_bytes: number;
  /** From pinned host memory, with the other links idle. */
  readonly upload_bytes_per_second?: number;
  readonly failure?: string;
}

const STEP_SECONDS = 30;

export async function measureGpus(gpus: readonly SoundDevice[]): Promise<GpuMeasurements[]> {
  const measured: GpuMeasurements[] = [];
  for (const { target, device } of gpus.filter((gpu) => !gpu.device.sharesHostMemory)) {
    const limits = { stepSeconds: STEP_SECONDS };
    const { pieces, failure } = await runWatched<number>('bench/machine-report/link-child.js', target, limits);
    measured.push({
      name: deviceName(target),
      description: device.description,
      total_bytes: device.totalBytes,
      free_bytes: device.freeBytes,
      upload_bytes_per_second: pieces.at(0),
      failure: failure?.reason,
    });
  }
  return measured;
}
