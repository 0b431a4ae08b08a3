// How the vision tower's activations lie on the device, and how much memory encoding an image takes there.
import { MERGE, type TowerConfig } from '../../../model/vision/config.js';
import { roundUp } from '../../../support/units.js';
import { TENSOR_ALIGNMENT } from '../../backend/arena.js';

export const PATCHES_PER_TOKEN = MERGE * MERGE;

/** The patches whose temporaries are held at once. It is a whole number of tokens. */
export const CHUNK_PATCHES = 8192;

/** The backends' products and attention take multiples of 16 columns, so other sizes are padded with zeros. */
export const padded = (size: number): number => roundUp(size, 16);

/** The padded widths of the activations. `head` is one head's, and `heads` that of them all. */
type Widths = Readonly<Record<'patch' | 'hidden' | 'head' | 'heads' | 'inner' | 'merged', number>>;

export function widthsOf({ patchSize, width, heads, headSize, inner }: TowerConfig): Widths {
  return {
    patch: padded(3 * patchSize * patchSize),
    hidden: padded(width),
    head: padded(headSize),
    heads: heads * padded(headSize),
    inner: padded(inner),
    merged: padded(PATCHES_PER_TOKEN * width),
  };
}

/** Every patch keeps its hidden state, keys, values and rotary angles. Everything else is held a chunk at a time. */
export function arenaBytes(config: TowerConfig, patches: number): number {
  const { patch, hidden, head, heads, inner, merged } = widthsOf(config);
  const kept = hidden + 2 * heads + head;
  const projector = hidden + (merged + config.textWidth) / PATCHES_PER_TOKEN;
  const temporary = Math.max(patch, hidden + 2 * heads, hidden + inner, projector);
  return Math.ceil(4 * (patches * kept + Math.min(patches, CHUNK_PATCHES) * temporary)) + 16 * TENSOR_ALIGNMENT;
}

/** The arena, and the weights of one block or of the projector, which are all that is loaded at a time. */
export function towerBytes(config: TowerConfig, tokens: number): number {
  const { hidden, heads, inner, merged } = widthsOf(config);
  const block = hidden * (4 * heads + 2 * inner);
  const projector = merged * (PATCHES_PER_TOKEN * hidden + config.textWidth);
  const norms = 2 * hidden + config.textWidth;
  return arenaBytes(config, PATCHES_PER_TOKEN * tokens) + 2 * Math.max(block, projector) + 4 * norms;
}
