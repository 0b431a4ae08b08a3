// Loads the weights of K3 that are resident under any memory plan: each layer's vectors and router, and the head.
import type { K3Config, Spine, TensorLocation } from '../../../model/types.js';
import { ElementType, type Backend, type Tensor } from '../../backend/backend.js';
import { matrix, perHeadWeights } from '../../backend/tensor.js';
import { readFloats, readStored } from '../../weights/host-tensors.js';
import type { Matrix, WeightLoader } from '../../weights/loader.js';
import { HEAD, LATENT_UP, tensorNamed, type LayerLayout, type Stage } from './spine-layout.js';

/** KDA: the taps of q, k and v as one vector, so that one operation convolves all three. */
export const CONV_TAPS = 'self_attn.conv1d';

/** The weights of a layer that are resident under any memory plan. */
export interface LayerCore {
  /** A vector by its name within the layer, as [1, 1, length]. */
  readonly vector: (name: string) => Tensor;
  readonly mixQuery: Readonly<Record<Stage, Tensor>>;
  readonly router?: Matrix;
  /** MLA: the key half of `kv_b_proj`, transposed per head so that it folds into the query. */
  readonly keyFold?: Matrix;
}

export interface OutputWeights {
  readonly mixQuery: Tensor;
  readonly norm: Tensor;
  readonly head: Matrix;
}

export interface CoreSources {
  readonly backend: Backend;
  readonly loader: WeightLoader;
  readonly config: K3Config;
  readonly spine: Spine;
}

function concatenate(parts: readonly Float32Array[]): Float32Array {
  const whole = new Float32Array(parts.length * parts[0].length);
  for (const [index, part] of parts.entries()) whole.set(part, index * part.length);
  return whole;
}

/** A depth mix's norm and projection, multiplied into one query. The product of two BF16 values is exact in float32. */
function loadMixQuery(loader: WeightLoader, tensors: Spine, prefix: string): Tensor {
  const norm = readFloats(tensorNamed(tensors, `${prefix}_norm.weight`));
  return loader.vector(readFloats(tensorNamed(tensors, `${prefix}_proj.weight`)).map((value, i) => value * norm[i]));
}

async function loadMatrix(loader: WeightLoader, location: TensorLocation): Promise<Matrix> {
  return { weights: (await loader.onDevice([location])).tensors[0], scales: loader.scales(location) };
}

export function loadKeyFold(
  backend: Backend,
  loader: WeightLoader,
  { heads, latentRank, nopeSize, valueSize }: Pick<K3Config['mla'], 'heads' | 'latentRank' | 'nopeSize' | 'valueSize'>,
  location: TensorLocation,
): Matrix {
  const isInt8 = location.dtype === 'I8';
  const stored = isInt8 ? new Int8Array(readStored(location)) : new Uint16Array(readStored(location));
  const folded = stored.slice(0, heads * latentRank * nopeSize);
  for (let head = 0; head < heads; head++) {
    for (let channel = 0; channel < nopeSize; channel++) {
      const from = (head * (nopeSize + valueSize) + channel) * latentRank;
      for (let i = 0; i < latentRank; i++) folded[(head * latentRank + i) * nopeSize + channel] = stored[from + i];
    }
  }
  const buffer = backend.allocate(folded.byteLength);
  backend.write(buffer, 0, folded);
  const weights = matrix(buffer, 0, heads * latentRank, nopeSize, isInt8 ? ElementType.i8 : ElementType.bf16);
  // Transposed, an int8 row's scale belongs to an input, so the attention applies it and these are ones.
  const ones = isInt8
    ? { ...loader.vector(Float32Array.of(1)), rows: latentRank, heads, rowStride: 0, headStride: 0 }
    : null;
  return { weights: perHeadWeights(weights, heads), scales: ones };
}

export async function loadCore({ backend, loader, config }: CoreSources, layout: LayerLayout): Promise<LayerCore> {
  const vectors = new Map<string, Tensor>();
  for (const [name, location] of layout.vectors) {
    if (/_res_|_conv1d/.test(name)) continue;
    vectors.set(
      name,
      loader.vector(name.endsWith('A_log') ? readFloats(location).map(Math.exp) : readFloats(location)),
    );
  }
  const taps = ['q', 'k', 'v']
    .flatMap((name) => layout.vectors.get(`self_attn.${name}_conv1d.weight`) ?? [])
    .map(readFloats);
  if (taps.length > 0) vectors.set(CONV_TAPS, loader.vector(concatenate(taps)));
  const latentUp = layout.attention.get(LATENT_UP);
  return {
    vector: (name) => tensorNamed(vectors, name),
    mixQuery: {
      attention: loadMixQuery(loader, layout.vectors, 'self_attention_res'),
      mlp: loadMixQuery(loader, layout.vectors, 'mlp_res'),
    },
    router: layout.router && (await loadMatrix(loader, layout.router)),
    keyFold: latentUp && loadKeyFold(backend, loader, config.mla, latentUp),
  };
}

export async function loadOutput({ loader, spine }: CoreSources): Promise<OutputWeights> {
  return {
    mixQuery: loadMixQuery(loader, spine, 'model.output_attn_res'),
    norm: loader.vector(readFloats(tensorNamed(spine, 'model.norm.weight'))),
    head: await loadMatrix(loader, tensorNamed(spine, HEAD)),
  };
}
