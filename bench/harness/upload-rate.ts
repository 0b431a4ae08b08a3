// Measures the link between host memory and a discrete GPU.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { Stream } from '../../gpu-worker/backend/backend.js';
import { drain, openBackend, type BackendChoice } from '../../gpu-worker/backend/device.js';

const BYTES = 256 << 20;
const COPIES = 16;

/** Bytes a second from pinned host memory to the device. Infinite where nothing needs uploading. */
export function measureUploadRate(choice: BackendChoice): number {
  const backend = openBackend(choice);
  try {
    if (backend.info().sharesHostMemory) return Infinity;
    const [source, target] = [backend.wrap(allocateAligned(BYTES).fill(1)), backend.allocate(BYTES)];
    const time = (copies: number): number => {
      const start = performance.now();
      for (let copy = 0; copy < copies; copy++) backend.copyBytes(Stream.transfer, target, 0, source, 0, BYTES);
      drain(backend, Stream.transfer);
      return (performance.now() - start) / 1000;
    };
    time(1);
    return (COPIES * BYTES) / time(COPIES);
  } finally {
    backend.close();
  }
}
