// Reads a released file back from wherever its bytes are stored, and compares its hash.
import { createHash, type Hash } from 'node:crypto';
import { closeSync, openSync, readSync } from 'node:fs';
import { unreadable } from '../../support/files.js';
import type { ReleaseFile } from '../install/manifest.js';
import type { FileSpan } from './stored-ranges.js';

/** Bytes at hand, a whole file, or an expert in the stores of the task's plan. */
export type HashInput = Uint8Array | string | { readonly layer: number; readonly expert: number };

export interface HashTask {
  readonly file: ReleaseFile;
  readonly segments: readonly HashInput[];
  readonly planFile?: string;
}

const buffer = Buffer.allocUnsafeSlow(4 << 20);

/** Reads synchronously, since this thread has nothing else to do and Node's four file threads serve the download. */
function hashRange(hash: Hash, { file, offset, bytes }: FileSpan): void {
  let descriptor: number | undefined;
  try {
    descriptor = openSync(file, 'r');
    for (let done = 0, count = 1; done < bytes && count > 0; done += count) {
      count = readSync(descriptor, buffer, 0, Math.min(buffer.length, bytes - done), offset + done);
      hash.update(buffer.subarray(0, count));
    }
  } catch (error) {
    throw unreadable(file, error);
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}

export default async function matchesHash({ file, segments, planFile }: HashTask): Promise<boolean> {
  const hash = file.hash?.length === 40 ? createHash('sha1').update(`blob ${file.bytes}\0`) : createHash('sha256');
  const stored = planFile ? await (await import('./stored-ranges.js')).openStoredExperts(planFile) : undefined;
  const partsOf = async (segment: HashInput): Promise<(FileSpan | Uint8Array)[]> => {
    if (typeof segment === 'string') return [{ file: segment, offset: 0, bytes: Infinity }];
    return 'expert' in segment ? ((await stored?.(segment.layer, segment.expert)) ?? []) : [segment];
  };
  for (const segment of segments) {
    for (const part of await partsOf(segment)) {
      if ('file' in part) hashRange(hash, part);
      else hash.update(part);
    }
  }
  return hash.digest('hex') === file.hash;
}
