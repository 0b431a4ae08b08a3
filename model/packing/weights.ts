// Packs a matrix of BF16 weights losslessly, into the form that every backend's `matmul` takes. See docs/packing.md.
import { packingAddon } from './addon.js';

export const PACKED_WEIGHTS_VERSION = 1;

/** Packed size over raw size, for plans that are made without the files. Normal weights come out a little below it. */
export const PACKED_WEIGHTS_RATIO = 0.712;

/**
 * Returns the packed size, a multiple of 16, or 0 if the matrix would not shrink or `into` is too short.
 * The bytes are the same for any number of threads.
 */
export const packWeights = (bf16: Uint8Array, into: Uint8Array, threads = 1): number =>
  packingAddon().packWeights(bf16, into, threads, false);

/** As `packWeights`, on other threads. Neither array may be changed or transferred until this settles. */
export const packWeightsAsync = async (bf16: Uint8Array, into: Uint8Array, threads: number): Promise<number> =>
  packingAddon().packWeights(bf16, into, threads, true);

/** Whether these are exactly the bytes of a packed matrix of so many values, by their header and their checksum. */
export const isSoundPackedWeights = (packed: Uint8Array, values: number): boolean =>
  packingAddon().isSoundPackedWeights(packed, values);

/** Returns false, and writes nothing, unless `packed` is sound and fills `into` exactly. */
export const unpackWeights = (packed: Uint8Array, into: Uint8Array): boolean =>
  packingAddon().unpackWeights(packed, into);
