// The format of a packed spine on disk. A folder has an index and a data file for each group of matrices: one group
// for each layer, and one for the head. The whole packed copy and a drive's share of it have this one format.
//
//   GROUP.index      0 "DFSPINE\0"     8 u32 version     12 u32 CRC32C of the rest     16 msgpack of a GroupIndex
//   GROUP.HASH.bin   the held blocks of each matrix, in the index's order, each matrix starting at a multiple of 16 KiB
//
// HASH is of what the file holds, so an index can never be paired with another index's data.
import { createHash } from 'node:crypto';
import { Packr } from 'msgpackr';
import { z } from 'zod';
import { crc32c } from '../../drive-workers/blocks.js';
import { ALIGNMENT } from '../../drive-workers/holder.js';
import { childOf, readLocation } from '../../drive-workers/sources/read-location.js';
import { PACKED_WEIGHTS_VERSION } from '../../model/packing/weights.js';
import { isPackable } from '../../model/spine-packing.js';
import type { Spine, TensorLocation } from '../../model/types.js';
import { roundUp } from '../../support/units.js';

const MAGIC = Buffer.from('DFSPINE\0', 'latin1');
const VERSION = 1;
const PREAMBLE_BYTES = 16;
const MAX_INDEX_BYTES = 16 << 20;

/** Each version has folders of its own, so that two releases never overwrite each other's files. */
export const VERSION_FOLDER = `v${VERSION}.${PACKED_WEIGHTS_VERSION}`;

const count = z.int().min(0);
const matrixSchema = z.object({
  name: z.string(),
  /** Tells whether the released file has changed since the matrix was packed. */
  source: z.string(),
  /** Of the whole packed matrix; 0 for one that does not shrink. */
  bytes: count,
  /** Of all its blocks, held here or not. */
  checksums: z
    .custom<Uint8Array>((value) => ArrayBuffer.isView(value) && value.byteLength % 4 === 0)
    .transform((bytes): Uint32Array => new Uint32Array(Uint8Array.from(bytes).buffer)),
  firstBlock: count,
  blocks: count,
});
const indexSchema = z.object({ blockBytes: count.min(1), matrices: z.array(matrixSchema) });

export type IndexedMatrix = z.output<typeof matrixSchema>;
export type GroupIndex = z.output<typeof indexSchema>;

export interface Group {
  readonly name: string;
  readonly matrices: readonly (readonly [name: string, tensor: TensorLocation])[];
}

/** The head comes first: packing it takes the most memory, and nothing else is loaded yet. */
export function groupsOf(spine: Spine): Group[] {
  const groups = new Map<string, [string, TensorLocation][]>([['head', []]]);
  for (const [name, tensor] of spine) {
    if (!isPackable(name, tensor)) continue;
    const layer = /^model\.layers\.(\d+)\./.exec(name)?.[1];
    const group = layer === undefined ? 'head' : `layer-${layer.padStart(3, '0')}`;
    groups.set(group, [...(groups.get(group) ?? []), [name, tensor]]);
  }
  const byName = ([a]: readonly [string, unknown], [b]: readonly [string, unknown]): number => (a < b ? -1 : 1);
  return [...groups].sort(byName).map(([name, matrices]) => ({ name, matrices: matrices.sort(byName) }));
}

const bytesOf = (words: Uint32Array): Buffer => Buffer.from(words.buffer, words.byteOffset, words.byteLength);

export const isSamePacking = (a: Pick<IndexedMatrix, 'bytes' | 'checksums'>, b: typeof a): boolean =>
  a.bytes === b.bytes && bytesOf(a.checksums).equals(bytesOf(b.checksums));

export interface HeldMatrix extends IndexedMatrix {
  /** Where its held blocks lie in the data file. */
  readonly offset: number;
  readonly heldBytes: number;
}

export interface GroupData {
  readonly fileName: string;
  readonly fileBytes: number;
  readonly matrices: readonly HeldMatrix[];
}

/** The data file that an index describes. */
export function dataOf(group: string, { blockBytes, matrices }: GroupIndex): GroupData {
  const hash = createHash('sha256');
  let fileBytes = 0;
  const held = matrices.map((matrix): HeldMatrix => {
    const { bytes, checksums, firstBlock, blocks } = matrix;
    const heldBytes = Math.max(0, Math.min(bytes - firstBlock * blockBytes, blocks * blockBytes));
    const offset = fileBytes;
    fileBytes += roundUp(heldBytes, ALIGNMENT);
    hash.update(`${blockBytes} ${bytes} ${firstBlock} ${blocks}`).update(bytesOf(checksums));
    return { ...matrix, offset, heldBytes };
  });
  return { fileName: `${group}.${hash.digest('hex').slice(0, 16)}.bin`, fileBytes, matrices: held };
}

const packr = new Packr({ useRecords: false });

export const indexFileName = (group: string): string => `${group}.index`;

export function encodeIndex({ blockBytes, matrices }: GroupIndex): Buffer {
  const plain = matrices.map((matrix) => ({ ...matrix, checksums: bytesOf(matrix.checksums) }));
  const body = Buffer.from(packr.pack({ blockBytes, matrices: plain }));
  return Buffer.concat([MAGIC, bytesOf(Uint32Array.of(VERSION, crc32c(body))), body]);
}

export function decodeIndex(file: Buffer): GroupIndex | undefined {
  if (file.length <= PREAMBLE_BYTES || !file.subarray(0, MAGIC.length).equals(MAGIC)) return undefined;
  const body = file.subarray(PREAMBLE_BYTES);
  if (file.readUInt32LE(8) !== VERSION || file.readUInt32LE(12) !== crc32c(body)) return undefined;
  const index = indexSchema.parse(packr.unpack(body));
  const isWhole = ({ bytes, checksums, firstBlock, blocks }: IndexedMatrix): boolean =>
    checksums.length === Math.ceil(bytes / index.blockBytes) && firstBlock + blocks <= checksums.length;
  return index.matrices.every(isWhole) ? index : undefined;
}

/** From a path or a URL. Undefined for an index that is missing, unreadable or damaged: it can always be made again. */
export async function readIndex(folder: string, group: string): Promise<GroupIndex | undefined> {
  try {
    const file = await readLocation(childOf(folder, indexFileName(group)), MAX_INDEX_BYTES);
    return file && decodeIndex(file);
  } catch {
    return undefined;
  }
}
