// Reads the spine's matrices into host memory. Packed bytes are checked, and where the packed copy is damaged or
// absent, they are made again from the released weights.
import { open } from 'node:fs/promises';
import pLimit from 'p-limit';
import { BufferLost } from '../../drive-workers/drive-protocol.js';
import type { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { heldForm } from '../../model/spine-packing.js';
import type { TensorLocation } from '../../model/types.js';
import { UserError } from '../../support/errors.js';
import { matchesChecksums, packMatrix } from './matrix-packer.js';

/** Writes in place. That is safe at any moment, since these are the bytes that the file's checksums describe. */
async function mend(file: string, offset: number, bytes: Uint8Array): Promise<void> {
  const handle = await open(file, 'r+');
  try {
    for (let done = 0; done < bytes.length;) {
      done += (await handle.write(bytes, done, Math.min(bytes.length - done, 2 ** 30), offset + done)).bytesWritten;
    }
  } finally {
    await handle.close();
  }
}

export class MatrixReader {
  /** Packing needs a raw copy of the matrix in memory, so matrices take turns. */
  private readonly oneAtATime = pLimit(1);
  private readonly reportedFiles = new Set<string>();

  constructor(
    private readonly reader: RangeReader,
    private readonly onWarning: (message: string) => void,
  ) {}

  /** Fills `span`, as `RangeReader.read` does, with the form of the matrix that the device holds. */
  async read(location: TensorLocation, span: Uint8Array): Promise<void> {
    const lead = await this.readPart(location, 0, heldForm(location).bytes, span);
    if (lead === undefined) await this.repack(location, span);
  }

  /**
   * Resolves to where in `span` the part starts, or to undefined if the matrix has to be packed again. A part of a
   * packed matrix is whole blocks.
   */
  async readPart(location: TensorLocation, from: number, bytes: number, span: Uint8Array): Promise<number | undefined> {
    const { packed } = location;
    if (!packed) return this.reader.read(location.file, location.offset + from, bytes, span);
    if (packed.file === undefined) return undefined;
    const { file, offset, blockBytes, checksums } = packed;
    const checks = { blockBytes, checksums: checksums.subarray(from / blockBytes) };
    return this.reader.read(file, offset + from, bytes, span, checks).catch((error: unknown) => {
      if (error instanceof BufferLost) throw error;
      return undefined;
    });
  }

  /** Makes a packed matrix's bytes again at the start of `into`. Resolves to whether its packed copy has them now. */
  async repack(location: TensorLocation, into: Uint8Array): Promise<boolean> {
    const { packed } = location;
    if (!packed) throw new Error('the matrix is not packed');
    const bytes = into.subarray(0, packed.bytes);
    const length = await this.oneAtATime(() => packMatrix(this.reader, location, bytes));
    if (length !== packed.bytes || !matchesChecksums(packed, bytes)) {
      throw new UserError(`${location.file} has changed since its weights were packed; run "deltafin setup --check"`);
    }
    if (packed.file === undefined) return false;
    const isMended = await mend(packed.file, packed.offset, bytes).then(
      () => true,
      () => false,
    );
    if (!this.reportedFiles.has(packed.file)) {
      const outcome = isMended ? 'mended it from' : 'it cannot be mended, so its weights come from';
      this.onWarning(`${packed.file} is damaged or unreadable; ${outcome} the released weights`);
    }
    this.reportedFiles.add(packed.file);
    return isMended;
  }
}
