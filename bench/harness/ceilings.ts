// Measures what the hardware under an arm can move: its drives, its device's memory, and the link between them.
import type { ModelSource } from '../../coordinator/model-source.js';
import { openModelSource } from '../../setup/open/model-source.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { ElementType, Stream } from '../../gpu-worker/backend/backend.js';
import { openBackend, type BackendChoice } from '../../gpu-worker/backend/device.js';
import { selectBackend } from '../../gpu-worker/backend/select.js';
import { matrix } from '../../gpu-worker/backend/tensor.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { openExpertDrives } from '../../setup/open/expert-sources.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { measureDrives, sampleRanges } from '../../placement/planner/measure.js';
import { timeCalls } from '../kernels/timing.js';
import type { Ceilings, Setting } from './record.js';
import { measureUploadRate } from './upload-rate.js';

export interface CeilingsOrder {
  readonly options: EngineOptions;
  readonly drives: Setting['drives'];
}

const [ROWS, COLS] = [32_768, 8192];
const BYTES = ROWS * COLS * ElementType.bf16;

const ignoreWarning = (): void => undefined; // The arm's first trial has already shown these warnings.

/** The faster of a copy and a product that only reads, since a CPU reads faster than it copies. */
function measureMemory(choice: BackendChoice): number {
  const backend = openBackend(choice);
  try {
    const [large, small] = [backend.allocate(BYTES), backend.allocate(4 * (COLS + ROWS))];
    const [x, out] = [matrix(small, 0, 1, COLS), matrix(small, 4 * COLS, 1, ROWS)];
    backend.fill(matrix(large, 0, ROWS, COLS / 2), 1 / 3);
    backend.fill(x, 1 / 3);
    const calls = [
      () => backend.copyBytes(Stream.compute, large, 0, large, BYTES / 2, BYTES / 2),
      () => backend.matmul(out, x, matrix(large, 0, ROWS, COLS, ElementType.bf16), null, false),
    ];
    return BYTES / Math.min(...calls.map((call) => timeCalls(backend, () => call).min));
  } finally {
    backend.close();
  }
}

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
  const choice = await selectBackend({ ...options, onWarning: ignoreWarning });
  const upload = measureUploadRate(choice);
  return {
    memory: measureMemory(choice),
    upload: Number.isFinite(upload) ? upload : null,
    spine_drive: await measureSpineDrive(source),
  };
}

export async function measureCeilings(order: CeilingsOrder): Promise<Ceilings> {
  const source = await openModelSource(order.options, ignoreWarning);
  return { ...(await measureMachine(source, order.options)), drives: await measureServingDrives(source, order) };
}
