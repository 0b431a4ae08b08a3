// Allocates shared memory that drives can read into directly, and that devices can pin or map.
import { roundUp } from '../../support/units.js';
import { ALIGNMENT } from '../holder.js';
import { ioAddon } from '../sources/io-addon.js';

const HUGE_PAGE_BYTES = 2 ** 21;
/** Below this, huge pages would cost more in unused memory than they save in pinning. */
const HUGE_PAGES_FROM = 4 * HUGE_PAGE_BYTES;

/** The most to ask of `allocateAligned`. V8 cannot hand a SharedArrayBuffer of 2³² bytes to a worker, padding included. */
export const MAX_ALIGNED_BYTES = 2 ** 32 - HUGE_PAGE_BYTES - ALIGNMENT;

/** A 16 KiB-aligned view of a new SharedArrayBuffer, its length rounded up to 16 KiB. No page is touched. */
export function allocateAligned(bytes: number): Uint8Array {
  const length = roundUp(bytes, ALIGNMENT);
  const isLarge = length >= HUGE_PAGES_FROM;
  const alignment = isLarge ? HUGE_PAGE_BYTES : ALIGNMENT;
  const buffer = new SharedArrayBuffer(length + alignment);
  const gap = ioAddon().bytesToAlignment(new Uint8Array(buffer, 0, 1), alignment);
  const view = new Uint8Array(buffer, gap, length);
  if (isLarge) ioAddon().preferHugePages(view);
  return view;
}
