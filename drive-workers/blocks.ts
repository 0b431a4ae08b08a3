// The checksum of a block and the scale4 recoding, for the code that writes or verifies what the drives hold.
import { ioAddon } from './sources/io-addon.js';

export const crc32c = (bytes: Uint8Array): number => ioAddon().crc32c(bytes);

/** Writes half as many bytes to `into`, which may be `block`, and returns the base; or -1 if the range exceeds 15. */
export const encodeScale4 = (block: Uint8Array, into: Uint8Array): number => ioAddon().encodeScale4(block, into);

/** In place: the nibbles are the first half of `block`. */
export const decodeScale4 = (block: Uint8Array, base: number): void => ioAddon().decodeScale4(block, base);
