// Reads a released file back from wherever its bytes are stored, and compares its hash.
//
// Packing folds −0 into +0, after which a shard's published hash cannot be rebuilt. So a shard whose experts are in
// stores also gets a folded hash: the SHA-256 of the shard with each block of an expert replaced by the CRC32C of that
// block folded. It is recorded when the published hash matches, and stands in for it from then on.
import { createHash, type Hash } from 'node:crypto';
import { closeSync, openSync, readFileSync, readSync } from 'node:fs';
import { unreadable } from '../../support/files.js';
import type { ReleaseFile } from '../install/manifest.js';

/** An expert in the stores of the task's plan or, on its way there, in the file `staged`. */
export interface StoredExpert {
  readonly layer: number;
  readonly expert: number;
  readonly staged?: string;
}

/** Bytes at hand, a whole file, or an expert. */
export type HashInput = Uint8Array | string | StoredExpert;

export interface HashTask {
  readonly file: ReleaseFile;
  readonly segments: readonly HashInput[];
  readonly planFile?: string;
  readonly foldedHash?: string;
}

export interface HashResult {
  readonly matches: boolean;
  /** Only for a task with a plan. */
  readonly foldedHash?: string;
}

const buffer = Buffer.allocUnsafeSlow(4 << 20);

/** Reads synchronously, since this thread has nothing else to do and Node's four file threads serve the download. */
function hashFile(hashes: readonly Hash[], file: string): void {
  let descriptor: number | undefined;
  try {
    descriptor = openSync(file, 'r');
    for (let count; (count = readSync(descriptor, buffer)) > 0;) {
      for (const hash of hashes) hash.update(buffer.subarray(0, count));
    }
  } catch (error) {
    throw unreadable(file, error);
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}

function hashPlain(hashes: readonly Hash[], segment: Uint8Array | string): void {
  if (typeof segment === 'string') hashFile(hashes, segment);
  else for (const hash of hashes) hash.update(segment);
}

const isExpert = (segment: HashInput): segment is StoredExpert => typeof segment === 'object' && 'expert' in segment;

/** Returns the folded hash. The stores' modules load only here, since most installs have no use for them. */
async function hashWithStores(published: Hash, segments: readonly HashInput[], planFile: string): Promise<string> {
  const [{ crc32c }, { loadPlan }, { foldedBlock, splitExpert }, { StoredExperts }] = await Promise.all([
    import('../../drive-workers/blocks.js'),
    import('../../placement/planner/plan-file.js'),
    import('../../placement/store/block-codec.js'),
    import('../../placement/store/read-back.js'),
  ]);
  const stored = await StoredExperts.open(loadPlan(planFile));
  const folded = createHash('sha256');
  try {
    for (const segment of segments) {
      if (!isExpert(segment)) {
        hashPlain([published, folded], segment);
        continue;
      }
      const blocks =
        segment.staged === undefined
          ? await stored.read(segment.layer, segment.expert)
          : [...splitExpert(readFileSync(segment.staged), stored.plan.geometry.blockBytes).values()];
      for (const bytes of blocks) published.update(bytes);
      folded.update(Uint32Array.from(blocks, (bytes, block) => crc32c(foldedBlock(block, bytes))));
    }
  } finally {
    stored.close();
  }
  return folded.digest('hex');
}

export default async function hashStoredFile(task: HashTask): Promise<HashResult> {
  const { file, segments, planFile } = task;
  const published = file.hash?.length === 40 ? createHash('sha1').update(`blob ${file.bytes}\0`) : createHash('sha256');
  if (planFile === undefined) {
    for (const segment of segments) if (!isExpert(segment)) hashPlain([published], segment);
    return { matches: published.digest('hex') === file.hash };
  }
  const foldedHash = await hashWithStores(published, segments, planFile);
  return { matches: published.digest('hex') === file.hash || foldedHash === task.foldedHash, foldedHash };
}
