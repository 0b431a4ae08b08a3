// Rotary positions: the angles that the `rotate` operation takes.
import type { Tensor } from '../../backend/backend.js';
import type { Operations } from '../../backend/operations.js';
import { splitHeads } from '../../backend/tensor.js';
import type { Yarn } from '../dspark/config.js';

export interface Rotary {
  /** Radians per position, for each pair. */
  readonly frequencies: readonly number[];
  /** Multiplies the sines and cosines. */
  readonly gain: number;
}

export function plainRotary(size: number, theta: number): Rotary {
  return { frequencies: Array.from({ length: size / 2 }, (_, pair) => theta ** ((-2 * pair) / size)), gain: 1 };
}

export const yarnGain = ({ factor }: Yarn, scale: number): number => 1 + 0.1 * scale * Math.log(factor);

/** YaRN slows the slow pairs by `factor`, leaves the fast ones, and ramps between. */
export function yarnRotary(size: number, yarn: Yarn): Rotary {
  const pairTurning = (turns: number): number =>
    (size * Math.log(yarn.original_max_position_embeddings / (2 * Math.PI * turns))) / (2 * Math.log(yarn.rope_theta));
  const low = Math.max(Math.floor(pairTurning(yarn.beta_fast)), 0);
  const high = Math.min(Math.ceil(pairTurning(yarn.beta_slow)), size - 1);
  const frequencies = plainRotary(size, yarn.rope_theta).frequencies.map((frequency, pair) => {
    const ramp = Math.min(1, Math.max(0, (pair - low) / Math.max(high - low, 0.001)));
    return frequency * (1 - ramp + ramp / yarn.factor);
  });
  return { frequencies, gain: yarnGain(yarn, yarn.mscale) / yarnGain(yarn, yarn.mscale_all_dim) };
}

/** The cosines and sines for `rows` rows from `position` on. */
export function uploadTurns(ops: Operations, { frequencies, gain }: Rotary, position: number, rows: number): Tensor {
  const pairs = frequencies.length;
  const turns = new Float32Array(rows * 2 * pairs);
  for (let row = 0; row < rows; row++) {
    for (const [pair, frequency] of frequencies.entries()) {
      turns[2 * row * pairs + pair] = gain * Math.cos((position + row) * frequency);
      turns[(2 * row + 1) * pairs + pair] = gain * Math.sin((position + row) * frequency);
    }
  }
  return splitHeads(ops.upload(turns, rows), 2);
}
