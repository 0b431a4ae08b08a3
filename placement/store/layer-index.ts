// A layer's index file: where each expert's blocks lie in the layer's data file, and their checksums.
// Records are only appended, have one size and check themselves, so a torn or damaged one costs only itself.
import { crc32c } from '../../drive-workers/blocks.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { ALL_BLOCKS, type BlockSet } from '../planner/block-set.js';
import type { Extent } from './extent.js';

export const HEADER_BYTES = 64;
export const RECORD_BYTES = 32 + 4 * BLOCKS_PER_EXPERT;
/** A packed layer's records also have each block's length. */
export const PACKED_RECORD_BYTES = RECORD_BYTES + 4 * BLOCKS_PER_EXPERT;
/** Where the header counts the records whose data is known to be on the medium. It is outside the header's checksum. */
export const SYNCED_AT = 40;

const MAGIC = 'DFINDEX1';
const PACKED_MAGIC = 'DFINDEX2';
const HEADER_CHECKSUM_AT = 32;
const CHECKSUMS_AT = 28;
const LENGTHS_AT = CHECKSUMS_AT + 4 * BLOCKS_PER_EXPERT;

export interface IndexHeader {
  readonly storeId: string;
  readonly layer: number;
  /** The number in the data file's name. Rewriting a layer raises it. */
  readonly generation: number;
  readonly isPacked: boolean;
}

/** `record` is the extent's place in the index file. */
export type IndexedExtent = Extent & { readonly record: number };

export const indexFileName = (layer: number): string => `L${layer}.index`;

export const dataFileName = (layer: number, generation: number): string => `L${layer}.${generation}.blocks`;

/** The generations of the layer's data files among `names`. */
export const generationsIn = (names: readonly string[], layer: number): number[] =>
  names.flatMap((name) => {
    const match = /^L(\d+)\.(0|[1-9]\d{0,8})\.blocks$/.exec(name);
    return match?.[1] === String(layer) ? Number(match[2]) : [];
  });

function encodeHeader({ storeId, layer, generation, isPacked }: IndexHeader): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write(isPacked ? PACKED_MAGIC : MAGIC, 'latin1');
  header.write(storeId, 8, 'hex');
  header.writeUInt32LE(layer, 24);
  header.writeUInt32LE(generation, 28);
  header.writeUInt32LE(crc32c(header.subarray(0, HEADER_CHECKSUM_AT)), HEADER_CHECKSUM_AT);
  return header;
}

/** Undefined if the header is damaged. */
export function parseHeader(file: Buffer): IndexHeader | undefined {
  if (file.length < HEADER_BYTES) return undefined;
  const header = {
    storeId: file.toString('hex', 8, 24),
    layer: file.readUInt32LE(24),
    generation: file.readUInt32LE(28),
    isPacked: file.toString('latin1', 0, PACKED_MAGIC.length) === PACKED_MAGIC,
  };
  return encodeHeader(header).compare(file, 0, SYNCED_AT, 0, SYNCED_AT) === 0 ? header : undefined;
}

export function encodeRecord({ expert, blocks, offset, scaleBases, checksums, packedBytes }: Extent): Buffer {
  const record = Buffer.alloc(packedBytes ? PACKED_RECORD_BYTES : RECORD_BYTES);
  record.writeUInt32LE(expert);
  record.writeBigUInt64LE(blocks, 4);
  record.writeBigUInt64LE(BigInt(offset), 12);
  scaleBases.forEach((base, matrix) => record.writeInt16LE(base, 20 + 2 * matrix));
  checksums.forEach((checksum, block) => record.writeUInt32LE(checksum, CHECKSUMS_AT + 4 * block));
  packedBytes?.forEach((length, block) => record.writeUInt32LE(length, LENGTHS_AT + 4 * block));
  record.writeUInt32LE(crc32c(record.subarray(0, -4)), record.length - 4);
  return record;
}

/** Keeps the file's bytes and decodes on demand: a drive has 82,432 records, and a read needs one. */
export class LayerIndex {
  /** Records in the file, damaged and superseded ones included. */
  records = 0;
  isDamaged = false;
  private bytes: Buffer;
  private readonly recordBytes: number;
  private readonly newest: Int32Array;
  private readonly older: number[] = [];

  /** It takes the records of `file`, if one is given, whatever that file's header says. */
  constructor(
    readonly header: IndexHeader,
    readonly experts: number,
    file?: Buffer,
  ) {
    this.recordBytes = header.isPacked ? PACKED_RECORD_BYTES : RECORD_BYTES;
    this.bytes = Buffer.alloc(Math.max(HEADER_BYTES, file?.length ?? 0));
    file?.copy(this.bytes);
    encodeHeader(header).copy(this.bytes, 0, 0, SYNCED_AT);
    this.newest = new Int32Array(experts).fill(-1);
    while (this.recordAt(this.records + 1) <= this.bytes.length) this.link();
  }

  /** An index of extents whose data is durable. */
  static of(header: IndexHeader, experts: number, extents: readonly Extent[]): LayerIndex {
    const index = new LayerIndex(header, experts, Buffer.concat([encodeHeader(header), ...extents.map(encodeRecord)]));
    index.synced = index.records;
    return index;
  }

  get dataFileName(): string {
    return dataFileName(this.header.layer, this.header.generation);
  }

  get file(): Buffer {
    return this.bytes.subarray(0, this.recordAt(this.records));
  }

  get synced(): number {
    return this.bytes.readUInt32LE(SYNCED_AT);
  }

  set synced(records: number) {
    this.bytes.writeUInt32LE(records, SYNCED_AT);
  }

  append(record: Buffer): void {
    const end = this.file.length;
    if (end + record.length > this.bytes.length) {
      const grown = Buffer.alloc(2 * end + record.length);
      this.bytes.copy(grown);
      this.bytes = grown;
    }
    record.copy(this.bytes, end);
    this.link();
  }

  held(expert: number): BlockSet {
    let held = 0n;
    for (let record = this.newest[expert]; record >= 0; record = this.older[record]) {
      const blocks = this.blocksAt(record);
      if ((blocks & held) === 0n) held |= blocks;
    }
    return held;
  }

  /** The expert's extents. They are disjoint, since a record replaces the earlier ones of the same blocks. */
  extents(expert: number): IndexedExtent[] {
    const extents = [];
    let held = 0n;
    for (let record = this.newest[expert]; record >= 0; record = this.older[record]) {
      const blocks = this.blocksAt(record);
      if ((blocks & held) !== 0n) continue;
      held |= blocks;
      const { bytes } = this;
      const at = this.recordAt(record);
      extents.push({
        record,
        expert,
        blocks,
        offset: bytes.readUInt32LE(at + 12) + bytes.readUInt32LE(at + 16) * 2 ** 32,
        scaleBases: [bytes.readInt16LE(at + 20), bytes.readInt16LE(at + 22), bytes.readInt16LE(at + 24)],
        checksums: this.byBlock(at + CHECKSUMS_AT),
        packedBytes: this.header.isPacked ? this.byBlock(at + LENGTHS_AT) : undefined,
      });
    }
    return extents;
  }

  /** The extents of all experts, in the order of the data file. */
  allExtents(): IndexedExtent[] {
    const experts = Array.from({ length: this.experts }, (_, expert) => expert);
    return experts.flatMap((expert) => this.extents(expert)).sort((a, b) => a.offset - b.offset);
  }

  private recordAt(record: number): number {
    return HEADER_BYTES + record * this.recordBytes;
  }

  private byBlock(at: number): Uint32Array {
    return new Uint32Array(this.bytes.buffer, this.bytes.byteOffset + at, BLOCKS_PER_EXPERT);
  }

  private blocksAt(record: number): BlockSet {
    return this.bytes.readBigUInt64LE(this.recordAt(record) + 4) & ALL_BLOCKS;
  }

  private link(): void {
    const [at, checksumAt] = [this.recordAt(this.records), this.recordAt(this.records + 1) - 4];
    const expert = this.bytes.readUInt32LE(at);
    const checksum = crc32c(this.bytes.subarray(at, checksumAt));
    const isSound = checksum === this.bytes.readUInt32LE(checksumAt) && expert < this.experts;
    this.older.push(isSound ? this.newest[expert] : -1);
    if (isSound) this.newest[expert] = this.records;
    else this.isDamaged = true;
    this.records += 1;
  }
}
