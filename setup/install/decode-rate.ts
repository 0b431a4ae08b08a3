// How fast a machine decodes packed experts, which decides whether `--pack-experts auto` packs a new store.
import { availableParallelism } from 'node:os';
import { selectBackend } from '../../gpu-worker/backend/select.js';
import { measureUnpackRate } from '../../model/packing/blocks.js';
import type { GivenSizes } from '../prediction/hardware.js';

/** In packed bytes a second. A discrete GPU outruns any drives; otherwise the drives' reading threads decode. */
export async function decodeRate({ vramGb }: GivenSizes): Promise<number> {
  const hasGpu =
    vramGb === undefined
      ? (await selectBackend({ device: 'auto', onWarning: () => undefined })).name === 'cuda'
      : vramGb > 0;
  return hasGpu ? Infinity : measureUnpackRate() * availableParallelism();
}
