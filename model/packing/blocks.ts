// Packs the blocks of an expert, each on its own. No weight's value changes, but −0 becomes +0. See docs/packing.md.
import { packingAddon } from './addon.js';
import { normalExpertMatrix } from './synthetic.js';

export const PACKED_BLOCK_VERSION = 1;

/** Packed size over raw size of a whole expert, for plans that are made without the files. */
export const PACKED_EXPERT_RATIO = 0.874;

/**
 * Returns the packed size, a multiple of 16, or 0 if the block would not shrink or `into` is too short.
 * The same block always gives the same bytes. Its length is a multiple of 16.
 */
export const packBlock = (raw: Uint8Array, isScales: boolean, into: Uint8Array): number =>
  packingAddon().packBlock(raw, into, isScales, false);

/**
 * Packs consecutive blocks on other threads, each to the place in `into` that it has in `raw`, and returns their sizes.
 * Neither array may be changed or transferred until this settles.
 */
export async function packBlocksAsync(
  raw: Uint8Array,
  blockBytes: number,
  isScales: readonly boolean[],
  into: Uint8Array,
): Promise<Uint32Array> {
  if (raw.length !== isScales.length * blockBytes || into.length < raw.length) {
    throw new RangeError(`packBlocksAsync: ${isScales.length} blocks take ${isScales.length * blockBytes} bytes`);
  }
  const blockOf = (bytes: Uint8Array, block: number) => bytes.subarray(block * blockBytes, (block + 1) * blockBytes);
  const sizes = isScales.map((scales, block) =>
    packingAddon().packBlock(blockOf(raw, block), blockOf(into, block), scales, true),
  );
  return Uint32Array.from(await Promise.all(sizes));
}

/** Returns false if `packed` is damaged, or is not a packed block of `into`'s length. `into` then holds anything. */
export const unpackBlock = (packed: Uint8Array, into: Uint8Array): boolean => packingAddon().unpackBlock(packed, into);

/** Turns each −0 of a block of weights into +0, as packing does. */
export const foldZeros = (weights: Uint8Array): void => packingAddon().foldZeros(weights);

/** The packed bytes that one thread of this machine unpacks in a second. It takes about 30 ms to measure. */
export function measureUnpackRate(): number {
  const { weights } = normalExpertMatrix(6144 * 32, 1);
  const [room, out] = [new Uint8Array(weights.length), new Uint8Array(weights.length)];
  const packed = room.subarray(0, packBlock(weights, false, room));
  const milliseconds = Array.from({ length: 200 }, () => {
    const start = performance.now();
    unpackBlock(packed, out);
    return performance.now() - start;
  });
  // The median leaves out the trials during which another process had the core.
  return (packed.length / milliseconds.sort((a, b) => a - b)[milliseconds.length / 2]) * 1000;
}
