// The native functions behind model/packing/. Every backend's addon has them, and the CPU's is always built.
import { loadAddon } from '../../support/addons.js';

/** A packer returns the packed size, or with `inBackground` a promise of it. */
interface Packer<Option> {
  (raw: Uint8Array, into: Uint8Array, option: Option, inBackground: false): number;
  (raw: Uint8Array, into: Uint8Array, option: Option, inBackground: true): Promise<number>;
}

interface PackingAddon {
  /** The option is the number of threads. */
  readonly packWeights: Packer<number>;
  unpackWeights(packed: Uint8Array, into: Uint8Array): boolean;
  isSoundPackedWeights(packed: Uint8Array, values: number): boolean;
  /** The option says whether the block holds scales. */
  readonly packBlock: Packer<boolean>;
  unpackBlock(packed: Uint8Array, into: Uint8Array): boolean;
  foldZeros(weights: Uint8Array): void;
}

let addon: PackingAddon | undefined;

export const packingAddon = (): PackingAddon => (addon ??= (loadAddon('cpu') as { packing: PackingAddon }).packing);
