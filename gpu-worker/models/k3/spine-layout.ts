// Sorts the spine's tensors by how they are kept: the matrices of each layer's two stages, which may be streamed, and
// the vectors and router, which are always resident.
import type { K3Config, Spine, TensorLocation } from '../../../model/types.js';
import type { NamedMatrix } from '../../weights/spine-link.js';

export const HEAD = 'lm_head.weight';
export const ROUTER = 'block_sparse_moe.gate.weight';
export const LATENT_UP = 'self_attn.kv_b_proj.weight';

export type Stage = 'attention' | 'mlp';

/** Tensors by their names within the layer. */
export type Tensors = Map<string, TensorLocation>;

export interface LayerLayout extends Record<Stage, Tensors> {
  /** The small tensors, which are kept as float32. */
  readonly vectors: Tensors;
  /** The router is always resident, since the previous layer runs it to guess this layer's experts. */
  router?: TensorLocation;
}

export function tensorNamed<Value>(tensors: ReadonlyMap<string, Value>, name: string): Value {
  const tensor = tensors.get(name);
  if (tensor === undefined) throw new Error(`the model has no tensor ${name}`);
  return tensor;
}

export function layerLayouts(config: K3Config, spine: Spine): LayerLayout[] {
  const layers = config.attention.map((): LayerLayout => ({
    attention: new Map(),
    mlp: new Map(),
    vectors: new Map(),
  }));
  for (const [fullName, tensor] of spine) {
    const match = /^model\.layers\.(\d+)\.(.+)$/.exec(fullName);
    if (!match) continue;
    const [layer, name] = [layers[Number(match[1])], match[2]];
    if (name === ROUTER) layer.router = tensor;
    else if (tensor.shape.length !== 2 || name.endsWith('_res_proj.weight')) layer.vectors.set(name, tensor);
    else layer[name.startsWith('self_attn.') ? 'attention' : 'mlp'].set(name, tensor);
  }
  return layers;
}

/** For each layer, the matrices of one of its stages, under their names in the spine. */
export const stageGroups = (layers: readonly LayerLayout[], stage: Stage): NamedMatrix[][] =>
  layers.map((layout, layer) =>
    [...layout[stage]].map(([name, location]) => ({ ...location, name: `model.layers.${layer}.${name}` })),
  );
