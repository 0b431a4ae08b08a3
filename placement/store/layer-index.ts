// A layer's index file: where each expert's blocks lie in the layer's data file, and their checksums.
// Records are only appended, have one size and check themselves, so a torn or damaged one costs only itself.
import { crc32c } from '../../drive-workers/blocks.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { ALL_BLOCKS, type BlockSet } from '../planner/block-set.js';

export const HEADER_BYTES = 64;
export const RECORD_BYTES = 32 + 4 * BLOCKS_PER_EXPERT;
/** Where the header counts the records whose data is known to be on the medium. It is outside the header's checksum. */
export const SYNCED_AT = 40;

const MAGIC = 'DFINDEX1';
const HEADER_CHECKSUM_AT = 32;
const CHECKSUMS_AT = 28;
const RECORD_CHECKSUM_AT = RECORD_BYTES - 4;

/** Some blocks of one expert, stored back to back in ascending order. */
export interface Extent {
  readonly expert: number;
  readonly blocks: BlockSet;
  readonly offset: number;
  /** Per matrix: the base of its scale4 block, or -1. */
  readonly scaleBases: readonly number[];
  /** CRC32C by block number, of the bytes as released. */
  readonly checksums: Uint32Array;
}

export interface IndexOwner {
  readonly storeId: string;
  readonly layer: number;
  readonly experts: number;
}

export const indexFileName = (layer: number): string => `L${layer}.index`;

function encodeHeader({ storeId, layer }: IndexOwner, generation: number): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write(MAGIC, 'latin1');
  header.write(storeId, 8, 'hex');
  header.writeUInt32LE(layer, 24);
  header.writeUInt32LE(generation, 28);
  header.writeUInt32LE(crc32c(header.subarray(0, HEADER_CHECKSUM_AT)), HEADER_CHECKSUM_AT);
  return header;
}

export function encodeRecord({ expert, blocks, offset, scaleBases, checksums }: Extent): Buffer {
  const record = Buffer.alloc(RECORD_BYTES);
  record.writeUInt32LE(expert);
  record.writeBigUInt64LE(blocks, 4);
  record.writeBigUInt64LE(BigInt(offset), 12);
  scaleBases.forEach((base, matrix) => record.writeInt16LE(base, 20 + 2 * matrix));
  checksums.forEach((checksum, block) => record.writeUInt32LE(checksum, CHECKSUMS_AT + 4 * block));
  record.writeUInt32LE(crc32c(record.subarray(0, RECORD_CHECKSUM_AT)), RECORD_CHECKSUM_AT);
  return record;
}

/** Keeps the file's bytes and decodes on demand: a drive has 82,432 records, and a read needs one. */
export class LayerIndex {
  /** Records in the file, damaged and superseded ones included. */
  records = 0;
  isDamaged = false;
  private bytes: Buffer;
  private readonly newest: Int32Array;
  private readonly older: number[] = [];

  constructor(
    readonly owner: IndexOwner,
    readonly generation: number,
    room = 0,
  ) {
    this.bytes = Buffer.alloc(HEADER_BYTES + room * RECORD_BYTES);
    encodeHeader(owner, generation).copy(this.bytes);
    this.newest = new Int32Array(owner.experts).fill(-1);
  }

  /** Undefined if the header is damaged, or belongs to another store or layer. */
  static parse(owner: IndexOwner, file: Buffer): LayerIndex | undefined {
    if (file.length < HEADER_BYTES) return undefined;
    const generation = file.readUInt32LE(28);
    if (encodeHeader(owner, generation).compare(file, 0, SYNCED_AT, 0, SYNCED_AT) !== 0) return undefined;
    const records = Math.floor((file.length - HEADER_BYTES) / RECORD_BYTES);
    const index = new LayerIndex(owner, generation, records);
    file.copy(index.bytes);
    while (index.records < records) index.link();
    return index;
  }

  get dataFileName(): string {
    return `L${this.owner.layer}.${this.generation}.blocks`;
  }

  get file(): Buffer {
    return this.bytes.subarray(0, HEADER_BYTES + this.records * RECORD_BYTES);
  }

  get synced(): number {
    return this.bytes.readUInt32LE(SYNCED_AT);
  }

  set synced(records: number) {
    this.bytes.writeUInt32LE(records, SYNCED_AT);
  }

  append(record: Buffer): void {
    const end = this.file.length;
    if (end + RECORD_BYTES > this.bytes.length) {
      const grown = Buffer.alloc(2 * end + RECORD_BYTES);
      this.bytes.copy(grown);
      this.bytes = grown;
    }
    record.copy(this.bytes, end);
    this.link();
  }

  held(expert: number): BlockSet {
    let held = 0n;
    for (let at = this.newest[expert]; at >= 0; at = this.older[at]) held |= this.blocksAt(at);
    return held;
  }

  /** The expert's extents. They are disjoint, since a record replaces the earlier ones of the same blocks. */
  extents(expert: number): (Extent & { readonly record: number })[] {
    const extents = [];
    let held = 0n;
    for (let record = this.newest[expert]; record >= 0; record = this.older[record]) {
      const blocks = this.blocksAt(record);
      if ((blocks & held) !== 0n) continue;
      held |= blocks;
      const { bytes } = this;
      const at = HEADER_BYTES + record * RECORD_BYTES;
      extents.push({
        record,
        expert,
        blocks,
        offset: bytes.readUInt32LE(at + 12) + bytes.readUInt32LE(at + 16) * 2 ** 32,
        scaleBases: [bytes.readInt16LE(at + 20), bytes.readInt16LE(at + 22), bytes.readInt16LE(at + 24)],
        checksums: new Uint32Array(bytes.buffer, bytes.byteOffset + at + CHECKSUMS_AT, BLOCKS_PER_EXPERT),
      });
    }
    return extents;
  }

  /** The extents of all experts, in the order of the data file. */
  allExtents(): ReturnType<LayerIndex['extents']> {
    const experts = Array.from({ length: this.owner.experts }, (_, expert) => expert);
    return experts.flatMap((expert) => this.extents(expert)).sort((a, b) => a.offset - b.offset);
  }

  private blocksAt(record: number): BlockSet {
    return this.bytes.readBigUInt64LE(HEADER_BYTES + record * RECORD_BYTES + 4) & ALL_BLOCKS;
  }

  private link(): void {
    const at = HEADER_BYTES + this.records * RECORD_BYTES;
    const expert = this.bytes.readUInt32LE(at);
    const checksum = crc32c(this.bytes.subarray(at, at + RECORD_CHECKSUM_AT));
    const isSound = checksum === this.bytes.readUInt32LE(at + RECORD_CHECKSUM_AT) && expert < this.owner.experts;
    this.older.push(isSound ? this.newest[expert] : -1);
    if (isSound) this.newest[expert] = this.records;
    else this.isDamaged = true;
    this.records += 1;
  }
}
