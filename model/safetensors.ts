// The header of a .safetensors file: a u64 length, that much JSON, then the data.
import { UserError } from '../support/errors.js';
import { readRange, refuseLfsPointer, withFile } from '../support/files.js';
import type { TensorLocation } from './types.js';

export const LENGTH_PREFIX_BYTES = 8;
/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;

export const DTYPE_BYTES: Readonly<Record<TensorLocation['dtype'], number>> = { F32: 4, F16: 2, BF16: 2, I8: 1, U8: 1 };

export interface TensorSpec {
  readonly dtype: TensorLocation['dtype'];
  readonly shape: readonly number[];
}

/** A header's entry, of any dtype. `offset` counts from the start of the file. */
export interface StoredTensor extends Omit<TensorLocation, 'dtype'> {
  readonly dtype: string;
}

export interface SafetensorsHeader {
  readonly tensors: ReadonlyMap<string, StoredTensor>;
  /** Where the last tensor ends. */
  readonly fileBytes: number;
}

export const tensorBytes = ({ dtype, shape }: TensorSpec): number =>
  shape.reduce((bytes, size) => bytes * size, DTYPE_BYTES[dtype]);

const damaged = (file: string, reason: string): UserError =>
  new UserError(`${file} is not a valid safetensors file (${reason}); download it again`);

const isSizeList = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0);

/** Where the data starts, from a file's first eight bytes. */
export function dataOffsetOf(file: string, start: Buffer): number {
  refuseLfsPointer(file, start);
  if (start.length < LENGTH_PREFIX_BYTES) throw new UserError(`${file} is truncated; download it again`);
  const length = start.readBigUInt64LE();
  if (length < 2 || length > MAX_HEADER_BYTES) throw damaged(file, `it claims a header of ${length} bytes`);
  return LENGTH_PREFIX_BYTES + Number(length);
}

// Checked by hand: the release has half a million entries, and a schema library would double the time to open it.
function parseEntry(file: string, name: string, entry: unknown, dataOffset: number): StoredTensor {
  const { dtype, shape, data_offsets: range } = (entry ?? {}) as Record<string, unknown>;
  if (
    typeof dtype !== 'string' ||
    !isSizeList(shape) ||
    !isSizeList(range) ||
    range.length !== 2 ||
    range[0] > range[1]
  ) {
    throw damaged(file, `the entry of ${name.slice(0, 200)} is malformed`);
  }
  return { file, offset: dataOffset + range[0], bytes: range[1] - range[0], dtype, shape };
}

/** `start` is the beginning of the file, at least up to `dataOffsetOf(file, start)`. */
export function parseSafetensorsHeader(file: string, start: Buffer): SafetensorsHeader {
  const dataOffset = dataOffsetOf(file, start);
  let entries: unknown;
  try {
    entries = JSON.parse(start.toString('utf8', LENGTH_PREFIX_BYTES, dataOffset));
  } catch {
    throw damaged(file, 'its header is not JSON');
  }
  if (typeof entries !== 'object' || entries === null) throw damaged(file, 'its header is not a JSON object');
  const tensors = new Map<string, StoredTensor>();
  let fileBytes = dataOffset;
  for (const [name, entry] of Object.entries(entries)) {
    if (name === '__metadata__') continue;
    const tensor = parseEntry(file, name, entry, dataOffset);
    tensors.set(name, tensor);
    fileBytes = Math.max(fileBytes, tensor.offset + tensor.bytes);
  }
  return { tensors, fileBytes };
}

/** Also checks that the file holds all the data that its header promises. */
export async function readSafetensorsHeader(file: string): Promise<SafetensorsHeader> {
  const { size } = await withFile(file, (handle) => handle.stat());
  const truncated = (expected: string): UserError =>
    new UserError(`${file} is truncated: it has ${size} bytes of ${expected}; download it again`);
  const dataOffset = dataOffsetOf(file, await readRange(file, 0, Math.min(size, 64)));
  if (size < dataOffset) throw truncated(`more than ${dataOffset}`);
  const header = parseSafetensorsHeader(file, await readRange(file, 0, dataOffset));
  if (size < header.fileBytes) throw truncated(String(header.fileBytes));
  return header;
}

/** Returns `stored`, or throws if its type, shape or size is not the one expected. */
export function checkTensor(name: string, stored: StoredTensor, expected: TensorSpec): TensorLocation {
  const { file, dtype, shape, bytes } = stored;
  if (
    dtype !== expected.dtype ||
    shape.length !== expected.shape.length ||
    shape.some((size, axis) => size !== expected.shape[axis])
  ) {
    const describe = (tensor: Pick<StoredTensor, 'dtype' | 'shape'>): string =>
      `${tensor.dtype} of shape [${tensor.shape.join(', ')}]`;
    throw new UserError(
      `${file}: ${name} is ${describe(stored).slice(0, 100)}, but config.json calls for ${describe(expected)}; ` +
        'take the weights and the config from the same download',
    );
  }
  if (bytes !== tensorBytes(expected)) throw damaged(file, `the size of ${name} does not match its shape`);
  return stored as TensorLocation;
}

/** The bytes that come before the data, for tensors stored in this order with no gaps. */
export function encodeSafetensorsHeader(tensors: Iterable<readonly [name: string, spec: TensorSpec]>): Buffer {
  const entries: Record<string, unknown> = {};
  let end = 0;
  for (const [name, spec] of tensors) {
    entries[name] = { dtype: spec.dtype, shape: spec.shape, data_offsets: [end, (end += tensorBytes(spec))] };
  }
  const json = Buffer.from(JSON.stringify(entries));
  const header = Buffer.alloc(LENGTH_PREFIX_BYTES + Math.ceil(json.length / 8) * 8, ' ');
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_PREFIX_BYTES));
  json.copy(header, LENGTH_PREFIX_BYTES);
  return header;
}
