// Seeded random weights, made at about the speed of a disk, and scaled so that activations and logits stay near 1.
import { createCipheriv, createHash } from 'node:crypto';
import { tensorBytes, type TensorSpec } from '../../model/safetensors.js';
import { expertPrefix, expertTensors } from '../../model/spine-tensors.js';
import type { K3Config } from '../../model/types.js';

const ZEROS = Buffer.alloc(4 << 20);

/** AES in counter mode is the fastest seeded generator that Node has. Each chunk is new memory. */
function* randomChunks(name: string, seed: number, bytes: number): Generator<Buffer> {
  const key = createHash('sha256').update(`${seed} ${name}`).digest();
  const cipher = createCipheriv('aes-128-ctr', key.subarray(0, 16), key.subarray(16));
  for (let left = bytes; left > 0; left -= ZEROS.length) yield cipher.update(ZEROS.subarray(0, left));
}

const wordsOf = (chunk: Buffer): Int32Array => new Int32Array(chunk.buffer, chunk.byteOffset, chunk.length >> 2);

/** Turns random bits into BF16 codes: `base` plus the bits that `mask` keeps. A step of 128 doubles the value. */
function shapeBf16(chunk: Buffer, base: number, mask: number): void {
  const words = wordsOf(chunk);
  const [basePair, maskPair] = [base | (base << 16), mask | (mask << 16)];
  for (let at = 0; at < words.length; at++) words[at] = ((words[at] & maskPair) + basePair) | 0;
  if (chunk.length % 4 !== 0) chunk.writeUInt16LE(base, chunk.length - 2);
}

const NORM_BASE = 0x3f40; // 0.75, and up to 1.5.
const NORM_MASK = 0x007f;
/** Either sign, and four octaves, whose root mean square is 7.04 times their least value. */
const MATRIX_MASK = 0x81ff;
const matrixBase = (rms: number): number => Math.round((Math.log2(rms / 7.04) + 127) * 128);

/** A norm's weights lie around 1, and a matrix keeps its input's scale. */
export function* bf16Chunks(name: string, spec: TensorSpec, seed: number): Generator<Uint8Array> {
  const inputs = name.includes('embed_tokens') ? 1 : (spec.shape.at(-1) ?? 1);
  const [base, mask] = name.includes('norm') ? [NORM_BASE, NORM_MASK] : [matrixBase(inputs ** -0.5), MATRIX_MASK];
  for (const chunk of randomChunks(name, seed, tensorBytes(spec))) {
    shapeBf16(chunk, base, mask);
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

/** Indexed by a random byte. K3's scales are 85% 121, 14% 120, and the rest close by. */
const SCALES = new Uint8Array(256).fill(121).fill(120, 0, 36).fill(122, 36, 38).fill(119, 38, 39).fill(118, 39, 40);

function* mxfp4Chunks(name: string, spec: TensorSpec, seed: number): Generator<Uint8Array> {
  for (const chunk of randomChunks(name, seed, tensorBytes(spec))) {
    if (name.endsWith('weight_scale')) for (let at = 0; at < chunk.length; at++) chunk[at] = SCALES[chunk[at]];
    yield chunk;
  }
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
