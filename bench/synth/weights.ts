// Seeded random weights, made at about the speed of a disk, and scaled so that activations and logits stay near 1.
import { createCipheriv, createHash } from 'node:crypto';
import { tensorBytes, type TensorSpec } from '../../model/safetensors.js';
import { expertPrefix, expertTensors } from '../../model/spine-tensors.js';
import type { K3Config } from '../../model/types.js';
import { bf16Table, GROUP_VALUES, groupTable } from './distributions.js';

const ZEROS = Buffer.alloc(4 << 20);

/** AES in counter mode is the fastest seeded generator that Node has. Each chunk is new memory. */
export function* randomChunks(name: string, seed: number, bytes: number): Generator<Buffer> {
  const key = createHash('sha256').update(`${seed} ${name}`).digest();
  const cipher = createCipheriv('aes-128-ctr', key.subarray(0, 16), key.subarray(16));
  for (let left = bytes; left > 0; left -= ZEROS.length) yield cipher.update(ZEROS.subarray(0, left));
}

const wordsOf = (chunk: Buffer): Int32Array => new Int32Array(chunk.buffer, chunk.byteOffset, chunk.length >> 2);

const halvesOf = (chunk: Buffer): Uint16Array => new Uint16Array(chunk.buffer, chunk.byteOffset, chunk.length >> 1);

/** BF16 codes from 0.75 to 1.5. */
const NORM_TABLE = new Uint16Array(1 << 16).map((_, bits) => 0x3f40 + (bits & 0x7f));

/** A norm's weights lie around 1, and a matrix keeps its input's scale. */
export function* bf16Chunks(name: string, spec: TensorSpec, seed: number): Generator<Uint8Array> {
  const inputs = name.includes('embed_tokens') ? 1 : (spec.shape.at(-1) ?? 1);
  const table = name.includes('norm') ? NORM_TABLE : bf16Table(inputs ** -0.5);
  for (const chunk of randomChunks(name, seed, tensorBytes(spec))) {
    const codes = halvesOf(chunk);
    for (let at = 0; at < codes.length; at++) codes[at] = table[codes[at]];
    yield chunk;
  }
}

function f32Range(name: string): [low: number, high: number] {
  if (name.includes('norm')) return [0.75, 1.25];
  if (name.endsWith('dt_bias')) return [-5, -1];
  return name.endsWith('correction_bias') ? [-0.02, 0.02] : [-0.6, 0.6];
}

function* f32Chunks(name: string, spec: TensorSpec, config: K3Config, seed: number): Generator<Uint8Array> {
  const [low, high] = f32Range(name);
  for (const chunk of randomChunks(name, seed, tensorBytes(spec))) {
    const values = Float32Array.from(wordsOf(chunk), (word) => low + (high - low) * (word / 2 ** 32 + 0.5));
    if (name.endsWith('A_log')) values.fill(0, config.kda.heads);
    yield new Uint8Array(values.buffer);
  }
}

const SIGN_BITS = 0x88888888;
const GROUP_BYTES = GROUP_VALUES / 2;

/** The weights and the scales of one matrix pick the same groups from the table. */
function mxfp4Chunks(name: string, spec: TensorSpec, seed: number): Uint8Array[] {
  const { magnitudes, scales } = groupTable();
  const drawn = (key: string, bytes: number): Buffer => Buffer.concat([...randomChunks(key, seed, bytes)]);
  const isScales = name.endsWith('weight_scale');
  const count = tensorBytes(spec) / (isScales ? 1 : GROUP_BYTES);
  const groups = halvesOf(drawn(name.replace(/\.weight_\w+$/, ''), 2 * count));
  if (isScales) return [new Uint8Array(groups.map((group) => scales[group]))];
  const bytes = drawn(name, tensorBytes(spec));
  const words = wordsOf(bytes);
  for (let at = 0; at < words.length; at++)
    words[at] = (words[at] & SIGN_BITS) | magnitudes[4 * groups[at >> 2] + (at & 3)];
  return [bytes];
}

/** A tensor's bytes, which depend only on its name (as in a `Spine`), its shape and the seed. */
export function tensorChunks(name: string, spec: TensorSpec, config: K3Config, seed: number): Iterable<Uint8Array> {
  if (spec.dtype === 'F32') return f32Chunks(name, spec, config, seed);
  return spec.dtype === 'U8' ? mxfp4Chunks(name, spec, seed) : bf16Chunks(name, spec, seed);
}

/** An expert's bytes as a shard holds them. */
export function* expertChunks(config: K3Config, layer: number, expert: number, seed: number): Generator<Uint8Array> {
  for (const [part, spec] of expertTensors(config)) yield* mxfp4Chunks(expertPrefix(layer, expert) + part, spec, seed);
}
