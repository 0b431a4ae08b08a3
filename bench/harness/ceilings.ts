// Measures what the hardware under an arm can move: its drives, its device's memory, and the link between them.
import type { ModelSource } from '../../coordinator/model-source.js';
import { openModelSource } from '../../setup/open/model-source.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { openBackend } from '../../gpu-worker/backend/device.js';
import { selectBackend } from '../../gpu-worker/backend/select.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { openExpertDrives } from '../../setup/open/expert-sources.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { measureDrives, sampleRanges } from '../../placement/planner/measure.js';
import { measureMemoryRate, measureUploadRate } from '../../setup/prediction/rates.js';
import type { Ceilings, Setting } from './record.js';

export interface CeilingsOrder {
  readonly options: EngineOptions;
  readonly drives: Setting['drives'];
}

const ignoreWarning = (): void => undefined; // The arm's first trial has already shown these warnings.

/** Each drive's rate while all are read together, up to its `limit`. */
async function measureServingDrives({ checkpoint }: ModelSource, order: CeilingsOrder): Promise<Ceilings['drives']> {
  const { options, drives: seen } = order;
  const { placement } = resolveInstall(options);
  const drives = await openExpertDrives({ checkpoint, placement, drives: options.drives, onWarning: ignoreWarning });
  const serving = drives
    .filter((_, at) => seen.at(at)?.bytes)
    .map((drive) => ({ drive, ranges: sampleRanges(drive.holder, expertGeometry(checkpoint.config)) }))
    .filter(({ ranges }) => ranges.length > 0);
  const rates = await measureDrives(serving.map(({ drive, ranges }) => ({ location: drive.path, ranges })));
  const ceilings = new Map(
    serving.map(({ drive }, at) => [drive, Math.min(rates[at].together, drive.limit ?? Infinity)]),
  );
  return drives.map((drive) => ceilings.get(drive) ?? null);
}

async function measureSpineDrive({ checkpoint, spine }: ModelSource): Promise<number> {
  const largest = [...spine.values()].sort((a, b) => b.bytes - a.bytes).slice(0, Math.ceil(spine.size / 4));
  const ranges = largest.map(({ file, offset, bytes }) => ({ file, offset, length: bytes }));
  const [{ alone }] = await measureDrives([{ location: checkpoint.root, ranges }]);
  return alone;
}

/** All but the experts' drives. */
export async function measureMachine(source: ModelSource, options: EngineOptions): Promise<Omit<Ceilings, 'drives'>> {
  const backend = openBackend(await selectBackend({ ...options, onWarning: ignoreWarning }));
  try {
    const upload = measureUploadRate(backend);
    return {
      memory: measureMemoryRate(backend),
      upload: Number.isFinite(upload) ? upload : null,
      spine_drive: await measureSpineDrive(source),
    };
  } finally {
    backend.close();
  }
}

export async function measureCeilings(order: CeilingsOrder): Promise<Ceilings> {
  const source = await openModelSource(order.options, ignoreWarning);
  const drives = await measureServingDrives(source, order);
  const isPlanned = resolveInstall(order.options).placement !== undefined;
  return {
    ...(await measureMachine(source, order.options)),
    drives,
    spine_on_drives: isPlanned && drives.filter(Boolean).length > 1,
  };
}
