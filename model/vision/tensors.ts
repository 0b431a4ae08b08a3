// The names and shapes of the vision tower's tensors, which are all BF16.
import type { TensorSpec } from '../safetensors.js';
import { MERGE, type TowerConfig } from './config.js';

export const PATCH_EMBEDDING = 'vision_tower.patch_embed.';
export const FINAL_NORM = 'vision_tower.encoder.final_layernorm';
export const PROJECTOR = 'mm_projector.';
export const blockPrefix = (block: number): string => `vision_tower.encoder.blocks.${block}.`;

/** By their full names, which end in `.weight`. */
export function towerTensors(config: TowerConfig): Map<string, TensorSpec> {
  const { patchSize, width, blocks, heads, headSize, inner, table, textWidth } = config;
  const merged = MERGE * MERGE * width;
  const under = (prefix: string, shapes: Record<string, number[]>): [string, TensorSpec][] =>
    Object.entries(shapes).map(([name, shape]) => [`${prefix}${name}.weight`, { dtype: 'BF16', shape }]);
  const block = {
    norm0: [width],
    wqkv: [3 * heads * headSize, width],
    wo: [width, heads * headSize],
    norm1: [width],
    'mlp.fc0': [inner, width],
    'mlp.fc1': [width, inner],
  };
  return new Map([
    ...under(PATCH_EMBEDDING, { proj: [width, 3, patchSize, patchSize], pos_emb: [table.height, table.width, width] }),
    ...Array.from({ length: blocks }, (_, index) => under(blockPrefix(index), block)).flat(),
    ...under('', { [FINAL_NORM]: [width] }),
    ...under(PROJECTOR, { 'proj.0': [merged, merged], 'proj.2': [textWidth, merged], post_norm: [textWidth] }),
  ]);
}
