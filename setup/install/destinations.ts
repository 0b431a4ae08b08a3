// The two ways to store a downloaded file: whole, or split into one file for each spine tensor, with its experts
// handed to an ExpertHome (a folder of expert files, or the stores of a plan).
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { mkdirWithParents } from '../../support/files.js';
import { RESIDENT_FOLDER } from '../../model/layout.js';
import { dataOffsetOf, LENGTH_PREFIX_BYTES } from '../../model/safetensors.js';
import type { K3Config } from '../../model/types.js';
import { sum } from '../../support/units.js';
import type { HashTask, HashInput } from '../check/hash-thread.js';
import { headerPath } from './layout.js';
import type { ReleaseFile } from './manifest.js';
import { PartFile, writeWhole } from '../hub/part-file.js';
import { isExpert, mapShard, type ExpertPart } from '../releases/shard-map.js';
import { copyFrom, type ByteSource, type Piece } from '../hub/transfer.js';

export interface PendingFile {
  readonly missing: readonly Piece[];
  readonly wantedBytes: number;
  /** Once nothing is missing: where to read the file back. Undefined when only a part of it is wanted. */
  stored(): Omit<HashTask, 'file'> | undefined;
  /** Renames the file, or its tensors' files, into place. */
  commit(): Promise<void>;
}

/** With `anew`, nothing that is already stored counts. */
export type Destination = (
  file: ReleaseFile,
  source: ByteSource,
  chunkBytes: number,
  anew: boolean,
) => Promise<PendingFile>;

export interface ExpertHome<Place extends HashInput = HashInput> {
  readonly planFile?: string;
  /** Where the expert is stored, if it is. */
  find(layer: number, expert: number): Place | undefined;
  /** A local file that already holds the expert, which saves downloading it. */
  findCopy?(layer: number, expert: number): string | undefined;
  /** Called with a shard's experts before any is looked for, to store those that need no download. */
  prepare?(experts: readonly ExpertPart[]): Promise<void>;
  write(layer: number, expert: number, bytes: Uint8Array): Promise<void>;
  /** Called with a shard's experts once the shard has matched its hash. */
  commit?(experts: readonly ExpertPart[]): Promise<void>;
}

function chunkPieces(file: PartFile, start: number, chunkBytes: number, anew: boolean): Piece[] {
  return file
    .begin(chunkBytes, anew)
    .map(({ offset, bytes }) => ({ offset: start + offset, bytes, write: (data) => file.write(offset, data) }));
}

export function wholeFiles(folder: string): Destination {
  return ({ name, bytes }, _source, chunkBytes, anew) => {
    mkdirWithParents(folder);
    const file = new PartFile(join(folder, name), bytes);
    return Promise.resolve({
      missing: chunkPieces(file, 0, chunkBytes, anew),
      wantedBytes: bytes,
      stored: () => ({ segments: [file.location] }),
      commit: () => file.commit(),
    });
  };
}

async function fetchHeader(shard: ReleaseFile, source: ByteSource): Promise<Buffer> {
  const prefix = Buffer.alloc(LENGTH_PREFIX_BYTES);
  await source.read(0, prefix);
  const header = Buffer.concat([prefix], Math.min(shard.bytes, dataOffsetOf(shard.name, prefix)));
  await source.read(prefix.length, header.subarray(prefix.length));
  return header;
}

function expertPieces(home: ExpertHome, { layer, expert, offset, bytes }: ExpertPart, anew: boolean): Piece[] {
  if (!anew && home.find(layer, expert)) return [];
  const copy = anew ? undefined : home.findCopy?.(layer, expert);
  const source = copy === undefined ? undefined : copyFrom(copy, offset);
  return [{ offset, bytes, source, write: (data) => home.write(layer, expert, data) }];
}

/** With no `home`, the experts are left on the server. */
export function scatteredShards(root: string, config: K3Config, home?: ExpertHome): Destination {
  return async (shard, source, chunkBytes, anew) => {
    const headerFile = headerPath(root, shard.name);
    for (const folder of [dirname(headerFile), join(root, RESIDENT_FOLDER)]) mkdirWithParents(folder);
    const hasHeader = !anew && existsSync(headerFile);
    const header = await (hasHeader ? readFile(headerFile) : fetchHeader(shard, source));
    const allParts = mapShard(root, config, shard, header);
    if (!hasHeader) await writeWhole(headerFile, [header]);
    const experts = allParts.filter(isExpert);
    await home?.prepare?.(experts);

    const parts = allParts.map((part) =>
      isExpert(part) ? part : { ...part, file: new PartFile(part.path, part.bytes) },
    );
    const wanted = parts.filter((part) => home ?? 'file' in part);
    const segmentOf = (part: (typeof parts)[number]): HashInput | undefined =>
      'file' in part ? part.file.location : home?.find(part.layer, part.expert);
    return {
      missing: parts.flatMap((part) => {
        if ('file' in part) return chunkPieces(part.file, part.offset, chunkBytes, anew);
        return home ? expertPieces(home, part, anew) : [];
      }),
      wantedBytes: header.length + sum(wanted.map((part) => part.bytes)),
      stored() {
        if (wanted.length < parts.length) return undefined;
        const segments = parts.map(segmentOf).filter((segment) => segment !== undefined);
        return { segments: [headerFile, ...segments], planFile: home?.planFile };
      },
      async commit() {
        for (const part of parts) if ('file' in part) await part.file.commit();
        await home?.commit?.(experts);
      },
    };
  };
}
