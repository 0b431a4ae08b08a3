// Measures a device's memory, and its link to the host, in bytes a second.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { ElementType, Stream, type Backend } from '../../gpu-worker/backend/backend.js';
import { drain } from '../../gpu-worker/backend/device.js';
import { matrix } from '../../gpu-worker/backend/tensor.js';

const [ROWS, COLS] = [32_768, 8192];
const MATRIX_BYTES = ROWS * COLS * ElementType.bf16;
const UPLOAD_BYTES = 256 << 20;
const SAMPLES = 3;
/** Long enough that waiting for the device costs little. */
const SAMPLE_SECONDS = 0.01;

/** The least time that `call` takes in a few samples, after one that loads its kernel. */
function fastest(backend: Backend, stream: Stream, call: () => void): number {
  const sample = (count: number): number => {
    const start = performance.now();
    for (let done = 0; done < count; done++) call();
    drain(backend, stream);
    return (performance.now() - start) / 1000 / count;
  };
  sample(1);
  const count = Math.ceil(SAMPLE_SECONDS / sample(1));
  return Math.min(...Array.from({ length: SAMPLES }, () => sample(count)));
}

/** The faster of a copy and a product that only reads, since a CPU reads faster than it copies. */
export function measureMemoryRate(backend: Backend): number {
  const [large, small] = [backend.allocate(MATRIX_BYTES), backend.allocate(4 * (COLS + ROWS))];
  const [x, out] = [matrix(small, 0, 1, COLS), matrix(small, 4 * COLS, 1, ROWS)];
  backend.fill(matrix(large, 0, ROWS, COLS / 2), 1 / 3);
  backend.fill(x, 1 / 3);
  const calls = [
    () => backend.copyBytes(Stream.compute, large, 0, large, MATRIX_BYTES / 2, MATRIX_BYTES / 2),
    () => backend.matmul(out, x, matrix(large, 0, ROWS, COLS, ElementType.bf16), null, false),
  ];
  return MATRIX_BYTES / Math.min(...calls.map((call) => fastest(backend, Stream.compute, call)));
}

/** From pinned host memory. Infinite where nothing needs uploading. */
export function measureUploadRate(backend: Backend): number {
  if (backend.info().sharesHostMemory) return Infinity;
  const [source, target] = [backend.wrap(allocateAligned(UPLOAD_BYTES).fill(1)), backend.allocate(UPLOAD_BYTES)];
  const upload = (): void => backend.copyBytes(Stream.transfer, target, 0, source, 0, UPLOAD_BYTES);
  return UPLOAD_BYTES / fastest(backend, Stream.transfer, upload);
}
