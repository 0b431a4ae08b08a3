// Cuts a shard into the parts that are stored apart: its header, the spine's tensors and whole experts.
import { join } from 'node:path';
import { UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { RESIDENT_FOLDER } from '../../model/layout.js';
import { encodeSafetensorsHeader, parseSafetensorsHeader, type TensorSpec } from '../../model/safetensors.js';
import { shardClassifier } from '../../model/shard-contents.js';
import { expertPrefix, expertTensors, layerTensors, outerTensors, TEXT_PREFIX } from '../../model/spine-tensors.js';
import type { K3Config } from '../../model/types.js';
import { fileSchema, SHARD_NAME, type ReleaseFile } from '../install/manifest.js';
import type { Span } from '../hub/part-file.js';

export interface TensorPart extends Span {
  /** The tensor's own file. */
  readonly path: string;
}

export interface ExpertPart extends Span {
  readonly layer: number;
  readonly expert: number;
}

export type ShardPart = TensorPart | ExpertPart;

export const isExpert = (part: ShardPart): part is ExpertPart => 'expert' in part;

/** The parts that follow `header`, in file order. With it they cover the shard exactly. */
export function mapShard(root: string, config: K3Config, shard: ReleaseFile, header: Buffer): ShardPart[] {
  const damaged = (reason: string): UserError => new UserError(`${shard.name} cannot be installed: ${reason}`);
  const parsed = parseSafetensorsHeader(shard.name, header);
  const experts = new Map(shardClassifier(config)(parsed).experts.map((expert) => [expert.offset, expert]));
  const { expertBytes } = expertGeometry(config);
  const parts: ShardPart[] = [];
  let end = header.length;
  for (const [name, { offset, bytes }] of [...parsed.tensors].sort(([, a], [, b]) => a.offset - b.offset)) {
    if (offset + bytes <= end) continue;
    if (offset !== end) throw damaged('its tensors overlap or leave gaps');
    if (!fileSchema.shape.name.safeParse(name).success) throw damaged('the name of a tensor is no plain file name');
    const expert = experts.get(offset);
    const part = expert
      ? { ...expert, bytes: expertBytes }
      : { path: join(root, RESIDENT_FOLDER, name), offset, bytes };
    parts.push(part);
    end += part.bytes;
  }
  if (end !== shard.bytes) throw damaged(`its header describes ${end} bytes, but it has ${shard.bytes}`);
  return parts;
}

const DTYPE_ORDER = ['F32', 'BF16', 'U8'];

/**
 * A text shard's header as the release writes it: one layer a shard and then the outer tensors, sorted by type and
 * name. An upstream install keeps no headers, and this lets it be checked against the shards' hashes all the same.
 */
export function releaseHeader(config: K3Config, shard: string): Buffer {
  const layer = Number(SHARD_NAME.exec(shard)?.[1]) - 1;
  const isLayer = layer < config.attention.length;
  const tensors: [string, TensorSpec][] = [...(isLayer ? layerTensors(config, layer) : outerTensors(config))];
  const parts = [...expertTensors(config)];
  for (let expert = 0; isLayer && layer >= config.denseLayers && expert < config.moe.experts; expert++) {
    for (const [part, spec] of parts) tensors.push([expertPrefix(layer, expert) + part, spec]);
  }
  tensors.sort(([a, x], [b, y]) => DTYPE_ORDER.indexOf(x.dtype) - DTYPE_ORDER.indexOf(y.dtype) || (a < b ? -1 : 1));
  return encodeSafetensorsHeader(tensors.map(([name, spec]) => [TEXT_PREFIX + name, spec]));
}
