// A saved state on disk: a fixed preamble, a msgpack header, then the state's bytes.
//
//   0  "DFSTATE\0"     8  u32 version     12  u32 header length     16  u32 CRC32C of the header     20  header
//
// The header holds a CRC32C for each CHECKED_BYTES of the state.
import { open, type FileHandle } from 'node:fs/promises';
import { Packr } from 'msgpackr';
import { z } from 'zod';
import { ioAddon } from '../../drive-workers/sources/io-addon.js';
import { sum } from '../../support/units.js';

const MAGIC = Buffer.from('DFSTATE\0', 'latin1');
const VERSION = 1;
const PREAMBLE_BYTES = 20;
const MAX_HEADER_BYTES = 32 << 20;
/** The smallest page, so that no checked run straddles two views. */
const CHECKED_BYTES = 16 << 10;

const packr = new Packr({ useRecords: false });
const words = z
  .custom<Uint8Array>((value) => ArrayBuffer.isView(value) && value.byteLength % 4 === 0)
  .transform((bytes) => new Uint32Array(Uint8Array.from(bytes).buffer));
const headerSchema = z.object({ owner: z.string(), ids: words, stateBytes: z.number(), checksums: words });

export interface StateHeader extends z.infer<typeof headerSchema> {
  readonly stateOffset: number;
}

const bytesOf = (values: Uint32Array): Buffer => Buffer.from(values.buffer, values.byteOffset, values.byteLength);

/** Yields to the event loop between views: a state is hundreds of megabytes. */
async function checksumsOf(views: readonly Uint8Array[]): Promise<Uint32Array> {
  const checksums: number[] = [];
  for (const view of views) {
    for (let at = 0; at < view.length; at += CHECKED_BYTES)
      checksums.push(ioAddon().crc32c(view.subarray(at, at + CHECKED_BYTES)));
    if (view.length > 16 * CHECKED_BYTES) await new Promise(setImmediate);
  }
  return Uint32Array.from(checksums);
}

async function withFile<Result>(
  opening: Promise<FileHandle>,
  use: (file: FileHandle) => Promise<Result>,
): Promise<Result> {
  const file = await opening;
  return use(file).finally(() => file.close());
}

async function readAt(file: FileHandle, position: number, length: number): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, position);
  return buffer.subarray(0, bytesRead);
}

/** `owner` names what the state is valid for. Only the user can read the file: it gives away the conversation. */
export async function writeStateFile(
  path: string,
  owner: string,
  ids: Uint32Array,
  state: readonly Uint8Array[],
): Promise<void> {
  const stateBytes = sum(state.map(({ length }) => length));
  const checksums = bytesOf(await checksumsOf(state));
  const header = Buffer.from(packr.pack({ owner, ids: bytesOf(ids), stateBytes, checksums }));
  const preamble = Buffer.concat([MAGIC, bytesOf(Uint32Array.of(VERSION, header.length, ioAddon().crc32c(header)))]);
  await withFile(open(path, 'w', 0o600), async (file) => {
    for (const part of [preamble, header, ...state]) await file.appendFile(part);
  });
}

/** `newer` is a file that a later release wrote, and that must be left alone. */
export function readStateHeader(path: string): Promise<StateHeader | 'damaged' | 'newer'> {
  return withFile(open(path), async (file) => {
    const preamble = await readAt(file, 0, PREAMBLE_BYTES);
    if (preamble.length < PREAMBLE_BYTES || !preamble.subarray(0, MAGIC.length).equals(MAGIC)) return 'damaged';
    const [version, length, checksum] = [8, 12, 16].map((at) => preamble.readUInt32LE(at));
    if (version > VERSION) return 'newer';
    const packed = await readAt(file, PREAMBLE_BYTES, Math.min(length, MAX_HEADER_BYTES));
    if (packed.length === 0 || ioAddon().crc32c(packed) !== checksum) return 'damaged';
    const header = headerSchema.safeParse(packr.unpack(packed)).data;
    const stateOffset = PREAMBLE_BYTES + length;
    return header && (await file.stat()).size === stateOffset + header.stateBytes
      ? { ...header, stateOffset }
      : 'damaged';
  });
}

/** Whether `state` now holds exactly what was written. */
export async function readState(path: string, header: StateHeader, state: readonly Uint8Array[]): Promise<boolean> {
  if (sum(state.map(({ length }) => length)) !== header.stateBytes) return false;
  await withFile(open(path), async (file) => {
    let position = header.stateOffset;
    for (const view of state) position += (await file.read(view, 0, view.length, position)).bytesRead;
  });
  return bytesOf(await checksumsOf(state)).equals(bytesOf(header.checksums));
}
