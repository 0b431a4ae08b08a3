// Writes downloaded files. Chunks arrive in any order, into NAME.part beside a journal that lets a download resume,
// and the file gets its final name only once it is whole.
import { constants, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { appendFile, open, rename, rm } from 'node:fs/promises';
import { syncDurably } from '../../support/durable.js';
import { sizeOf } from '../install/layout.js';

/** After this line comes `offset+bytes;` for each chunk that is on disk. A torn line matches no chunk. */
const JOURNAL_HEADER = 'deltafin download journal 1\n';

export interface Span {
  readonly offset: number;
  readonly bytes: number;
}

const entryOf = ({ offset, bytes }: Span): string => `${offset}+${bytes};`;

async function writeAt(path: string, flags: number, offset: number, pieces: readonly Uint8Array[]): Promise<void> {
  const file = await open(path, constants.O_WRONLY | constants.O_CREAT | flags);
  try {
    for (const bytes of pieces) {
      for (let done = 0; done < bytes.length;) {
        done += (await file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
      }
      offset += bytes.length;
    }
    await syncDurably(file.fd);
  } finally {
    await file.close();
  }
}

/** Writes a file that arrives all at once. */
export async function writeWhole(
  path: string,
  pieces: readonly Uint8Array[],
  temporary = `${path}.part`,
): Promise<void> {
  try {
    await writeAt(temporary, constants.O_TRUNC, 0, pieces);
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
}

export class PartFile {
  private readonly part: string;
  private readonly journal: string;

  constructor(
    private readonly path: string,
    private readonly bytes: number,
  ) {
    this.part = `${path}.part`;
    this.journal = `${path}.part.journal`;
  }

  /** The path to read the file from: the part file while there is one, else the final name. */
  get location(): string {
    return existsSync(this.part) ? this.part : this.path;
  }

  /** Prepares the file for writing, and returns the chunks that it lacks: all of them, when starting `anew`. */
  begin(chunkBytes: number, anew: boolean): Span[] {
    const partBytes = sizeOf(this.part);
    if (!anew && partBytes === undefined && sizeOf(this.path) === this.bytes) return [];
    const journal = existsSync(this.journal) ? readFileSync(this.journal, 'utf8') : '';
    const resumes = !anew && partBytes !== undefined && partBytes <= this.bytes && journal.startsWith(JOURNAL_HEADER);
    if (!resumes) {
      writeFileSync(this.journal, JOURNAL_HEADER);
      rmSync(this.part, { force: true });
      writeFileSync(this.part, '');
    }
    const stored = new Set(resumes ? journal.split('\n') : []);
    return Array.from({ length: Math.ceil(this.bytes / chunkBytes) }, (_, index) => ({
      offset: index * chunkBytes,
      bytes: Math.min(chunkBytes, this.bytes - index * chunkBytes),
    })).filter((chunk) => !stored.has(entryOf(chunk)) || chunk.offset + chunk.bytes > (partBytes ?? 0));
  }

  async write(offset: number, bytes: Uint8Array): Promise<void> {
    await writeAt(this.part, 0, offset, [bytes]);
    await appendFile(this.journal, `\n${entryOf({ offset, bytes: bytes.length })}`);
  }

  async commit(): Promise<void> {
    if (existsSync(this.part)) await rename(this.part, this.path);
    await rm(this.journal, { force: true });
  }
}
