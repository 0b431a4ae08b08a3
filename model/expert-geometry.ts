// The number and sizes of a model's routed experts, and of the blocks that they are stored and read in.
import type { K3Config } from './types.js';

/** Three matrices (w1, w2, w3), each 16 blocks of packed weights and then one of scales. */
export const BLOCKS_PER_EXPERT = 51;

export interface ExpertGeometry {
  readonly firstLayer: number;
  /** Routed layers only. */
  readonly layers: number;
  readonly expertsPerLayer: number;
  readonly perToken: number;
  readonly blockBytes: number;
  readonly expertBytes: number;
}

export function expertGeometry({ attention, denseLayers, moe }: K3Config): ExpertGeometry {
  const blockBytes = (moe.latent * moe.inner) / 32;
  return {
    firstLayer: denseLayers,
    layers: attention.length - denseLayers,
    expertsPerLayer: moe.experts,
    perToken: moe.perToken,
    blockBytes,
    expertBytes: blockBytes * BLOCKS_PER_EXPERT,
  };
}

/** Numbers every expert of the model from 0, layer by layer. */
export function expertIndex(geometry: ExpertGeometry, layer: number, expert: number): number {
  return (layer - geometry.firstLayer) * geometry.expertsPerLayer + expert;
}
