// The experts in safetensors shards: the checkpoint's own, or a full or partial copy on a disk or behind a URL.
import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import pLimit from 'p-limit';
import { isUrl, type Holder } from '../../drive-workers/holder.js';
import { childOf, readSlice, Unreachable } from '../../drive-workers/sources/read-location.js';
import { UserError } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT, expertGeometry, expertIndex } from '../../model/expert-geometry.js';
import { readRange } from '../../support/files.js';
import { listFolder } from '../../model/layout.js';
import { dataOffsetOf, parseSafetensorsHeader } from '../../model/safetensors.js';
import { shardClassifier, type ShardContents } from '../../model/shard-contents.js';
import type { Checkpoint } from '../../model/types.js';
import { everyExpert } from '../planner/plan.js';

/** Enough to recognise a Git LFS pointer. */
const START_BYTES = 64;
const SAMPLE_BYTES = 4096;
const PARALLEL_SHARDS = 4;
/** After the layers' shards come the head's, and perhaps two for vision. */
const EXTRA_SHARDS = [1, 2, 3];

/** Parsed headers by their hash. Copies of a shard share a header, and the real ones take seconds to parse. */
const parsedHeaders = new WeakMap<Checkpoint, Map<string, ShardContents>>();

export function shardHolder(locateExpert: Checkpoint['locateExpert']): Holder {
  return {
    verified: false,
    aligned: false,
    locate(layer, expert) {
      const place = locateExpert(layer, expert);
      return place ? [{ firstBlock: 0, blocks: BLOCKS_PER_EXPERT, ...place }] : [];
    },
  };
}

/** Refuses a copy whose bytes at one place are not the checkpoint's. */
export async function checkSameModel(
  copy: { readonly file: string; readonly offset: number },
  original: { readonly file: string; readonly offset: number; readonly bytes: number },
): Promise<void> {
  const length = Math.min(original.bytes, SAMPLE_BYTES);
  const slice = await readSlice(copy.file, copy.offset, length);
  if (!slice || slice.bytes.equals(await readRange(original.file, original.offset, length))) return;
  throw new UserError(`${copy.file} differs from ${original.file}: it is damaged, or belongs to another model`);
}

/** A server cannot be listed, so these are the checkpoint's own names, or else those that the release would use. */
function likelyNames(checkpoint: Checkpoint): string[] {
  const geometry = expertGeometry(checkpoint.config);
  const files = [...everyExpert(geometry)].flatMap((id) => checkpoint.locateExpert(...id)?.file ?? []);
  if (files.length > 0) return [...new Set(files)].map((file) => basename(file));
  const padded = (number: number, digits: number): string => String(number).padStart(digits, '0');
  return EXTRA_SHARDS.flatMap((extra) =>
    Array.from({ length: geometry.layers }, (_, at) => {
      const total = checkpoint.config.attention.length + extra;
      return `model-${padded(geometry.firstLayer + at + 1, 5)}-of-${padded(total, 6)}.safetensors`;
    }),
  );
}

function parseContents(file: string, header: Buffer, checkpoint: Checkpoint): ShardContents {
  const known = parsedHeaders.get(checkpoint) ?? new Map<string, ShardContents>();
  const hash = createHash('sha256').update(header).digest('hex');
  const contents = known.get(hash) ?? shardClassifier(checkpoint.config)(parseSafetensorsHeader(file, header));
  parsedHeaders.set(checkpoint, known.set(hash, contents));
  return contents;
}

/** Undefined when the shard is absent. */
async function readContents(file: string, checkpoint: Checkpoint): Promise<ShardContents | undefined> {
  const start = await readSlice(file, 0, START_BYTES);
  const header = start && (await readSlice(file, 0, dataOffsetOf(file, start.bytes)));
  if (!header) return undefined;
  const contents = parseContents(file, header.bytes, checkpoint);
  const end = (contents.experts.at(-1)?.offset ?? -Infinity) + expertGeometry(checkpoint.config).expertBytes;
  if (header.fileBytes < end) throw new UserError(`${file} is truncated: it has ${header.fileBytes} bytes of ${end}`);
  return contents;
}

/** Undefined when the folder has no shard with experts. A shard that cannot be used is left out, with a warning. */
export async function openShardCopy(
  folder: string,
  checkpoint: Checkpoint,
  onWarning: (message: string) => void,
): Promise<Holder | undefined> {
  const geometry = expertGeometry(checkpoint.config);
  const places = new Map<number, { file: string; offset: number }>();
  const faults: UserError[] = [];

  async function addShard(name: string): Promise<void> {
    const file = childOf(folder, name);
    const contents = await readContents(file, checkpoint).catch((error: unknown) => {
      if (!(error instanceof UserError) || error instanceof Unreachable) throw error;
      faults.push(error);
    });
    if (!contents) return;
    for (const [tensor, { offset }] of contents.spine) {
      const original = tensor.endsWith('.gate.weight') ? checkpoint.spine.get(tensor) : undefined;
      if (original) await checkSameModel({ file, offset }, original);
    }
    for (const { layer, expert, offset } of contents.experts) {
      places.set(expertIndex(geometry, layer, expert), { file, offset });
    }
  }

  const names = isUrl(folder) ? likelyNames(checkpoint) : listFolder(folder);
  const limit = pLimit(PARALLEL_SHARDS);
  const shards = names.filter((name) => name.endsWith('.safetensors') && !name.startsWith('.'));
  await limit.map(shards, addShard).finally(() => limit.clearQueue());
  if (faults.length > 0 && places.size === 0) throw faults[0];
  if (faults.length > 0) onWarning(`drive ${folder}: leaving out ${faults.length} of its shards: ${faults[0].message}`);
  if (places.size === 0) return undefined;
  return shardHolder((layer, expert) => places.get(expertIndex(geometry, layer, expert)));
}
