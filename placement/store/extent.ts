// Encodes an expert's blocks for a data file, and checks and decodes them. An extent is the blocks of one expert that
// lie back to back in a data file.
import { crc32c, decodeScale4, encodeScale4 } from '../../drive-workers/blocks.js';
import { recodedBlockBytes, scaleBaseOf, type BlockRun } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { blocksOf, countOf, hasBlock, rangeSet, rangesOf, type BlockSet } from '../planner/block-set.js';
import type { Extent } from './layer-index.js';

const SCALE_BLOCKS = [16, 33, 50];
const ALL_RAW = [-1, -1, -1];

type Encoding = Pick<Extent, 'blocks' | 'scaleBases'>;
type Checked = Encoding & Pick<Extent, 'checksums'>;

/** An expert ready to be written: each of its blocks in the form that is stored. */
export interface EncodedExpert extends Pick<Extent, 'scaleBases' | 'checksums'> {
  readonly stored: ReadonlyMap<number, Uint8Array>;
}

export function storedBytes({ blocks, scaleBases }: Encoding, blockBytes: number): number {
  const recoded = SCALE_BLOCKS.filter((block, matrix) => scaleBases[matrix] >= 0 && hasBlock(blocks, block)).length;
  return (countOf(blocks) - recoded) * blockBytes + recoded * recodedBlockBytes(blockBytes);
}

/** Where one of an extent's blocks starts, from the start of the extent. */
const blockStart = ({ blocks, scaleBases }: Encoding, block: number, blockBytes: number): number =>
  storedBytes({ blocks: blocks & rangeSet(0, block), scaleBases }, blockBytes);

export function runsOf(extent: Extent, file: string, blockBytes: number): BlockRun[] {
  return rangesOf(extent.blocks).map(({ first, count }, at) => ({
    firstBlock: first,
    blocks: count,
    file,
    offset: extent.offset + (at === 0 ? 0 : blockStart(extent, first, blockBytes)),
    checksums: extent.checksums.subarray(first, first + count),
    scaleBases: extent.scaleBases,
  }));
}

/** Replaces the raw scale blocks in `stored`, and returns the new bases. One whose range is too wide stays raw. */
export function recodeScales(stored: Map<number, Uint8Array>, bases: readonly number[], blockBytes: number): number[] {
  return SCALE_BLOCKS.map((block, matrix) => {
    const raw = stored.get(block);
    if (bases[matrix] >= 0 || raw?.length !== blockBytes || recodedBlockBytes(blockBytes) >= blockBytes) {
      return bases[matrix];
    }
    const recoded = new Uint8Array(recodedBlockBytes(blockBytes));
    const base = encodeScale4(raw, recoded);
    if (base >= 0) stored.set(block, recoded);
    return base;
  });
}

export const hasRawScales = ({ blocks, scaleBases }: Encoding): boolean =>
  SCALE_BLOCKS.some((block, matrix) => scaleBases[matrix] < 0 && hasBlock(blocks, block));

/** `pieces` are whole blocks, in order. */
export function encodeExpert(pieces: readonly Uint8Array[], blockBytes: number, scale4: boolean): EncodedExpert {
  const stored = new Map<number, Uint8Array>();
  for (const piece of pieces) {
    if (piece.length % blockBytes !== 0) throw new RangeError(`a piece is whole blocks of ${blockBytes} bytes`);
    for (let at = 0; at < piece.length; at += blockBytes) stored.set(stored.size, piece.subarray(at, at + blockBytes));
  }
  if (stored.size !== BLOCKS_PER_EXPERT) throw new RangeError(`an expert is ${BLOCKS_PER_EXPERT} blocks`);
  const checksums = Uint32Array.from(stored.values(), (block) => crc32c(block));
  return { stored, checksums, scaleBases: scale4 ? recodeScales(stored, ALL_RAW, blockBytes) : ALL_RAW };
}

export const selectBlocks = (stored: ReadonlyMap<number, Uint8Array>, blocks: BlockSet): Uint8Array[] =>
  blocksOf(blocks).flatMap((block) => stored.get(block) ?? []);

/** Splits an extent's bytes into its blocks as stored, by block number. */
export function splitExtent(extent: Encoding, bytes: Uint8Array, blockBytes: number): Map<number, Uint8Array> {
  const blocks = new Map<number, Uint8Array>();
  let at = 0;
  for (const block of blocksOf(extent.blocks)) {
    const length = scaleBaseOf(extent.scaleBases, block) < 0 ? blockBytes : recodedBlockBytes(blockBytes);
    blocks.set(block, bytes.subarray(at, (at += length)));
  }
  return blocks;
}

/** The blocks, as released, that match their checksums. `bytes` may be cut short. */
export function soundBlocks(extent: Checked, bytes: Uint8Array, blockBytes: number): Map<number, Uint8Array> {
  const sound = new Map<number, Uint8Array>();
  for (const [block, stored] of splitExtent(extent, bytes, blockBytes)) {
    const base = scaleBaseOf(extent.scaleBases, block);
    const released = base < 0 ? stored : new Uint8Array(blockBytes);
    if (base >= 0) {
      released.set(stored);
      decodeScale4(released, base);
    }
    if (released.length === blockBytes && crc32c(released) === extent.checksums[block]) sound.set(block, released);
  }
  return sound;
}

export function damagedBlocks(extent: Checked, bytes: Uint8Array, blockBytes: number): BlockSet {
  let damaged = extent.blocks;
  for (const block of soundBlocks(extent, bytes, blockBytes).keys()) damaged &= ~rangeSet(block, 1);
  return damaged;
}
