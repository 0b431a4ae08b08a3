// Normally distributed weights in the release's two formats, so that synthetic weights pack as the real ones do.
// Drawing each value by itself would be slower than a disk, so random bits index tables that are drawn once.
import { randomNumbers } from '../../placement/simulator/workload.js';

/** Each table has an entry for every value of 16 random bits. */
const ENTRIES = 1 << 16;
const EXPERT_DEVIATION = 0.025;
const MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6];
export const GROUP_VALUES = 32;

let quantiles: Float32Array | undefined;

/** The standard normal distribution as equally likely values, found by integrating its density. */
function normalQuantiles(): Float32Array {
  if (quantiles) return quantiles;
  quantiles = new Float32Array(ENTRIES);
  const step = 1e-5;
  for (let x = step / 2, mass = 0, found = 0; found < ENTRIES / 2; x += step) {
    mass += (ENTRIES * step * Math.exp(-(x * x) / 2)) / Math.sqrt(2 * Math.PI);
    for (; found < ENTRIES / 2 && found + 0.5 <= mass; found++) quantiles.set([x, -x], 2 * found);
  }
  return quantiles;
}

/** Equally likely BF16 codes of a normal distribution. */
export function bf16Table(deviation: number): Uint16Array {
  const bits = new Uint32Array(normalQuantiles().map((value) => value * deviation).buffer);
  return new Uint16Array(bits.map((word) => (word + 0x8000) >>> 16));
}

/** Groups of 32 MXFP4 values without their signs, which the caller draws. */
export interface GroupTable {
  /** Four words for each group. */
  readonly magnitudes: Int32Array;
  readonly scales: Uint8Array;
}

const MIDPOINTS = MAGNITUDES.slice(1).map((magnitude, at) => (magnitude + MAGNITUDES[at]) / 2);

function nearestCode(magnitude: number): number {
  let code = 0;
  while (code < MIDPOINTS.length && magnitude > MIDPOINTS[code]) code++;
  return code;
}

let groups: GroupTable | undefined;

/** Each group has the least power of two as its scale that lets the largest code reach its largest value. */
export function groupTable(): GroupTable {
  if (groups) return groups;
  groups = { magnitudes: new Int32Array(4 * ENTRIES), scales: new Uint8Array(ENTRIES) };
  const [normal, random, values] = [normalQuantiles(), randomNumbers(1), new Float32Array(GROUP_VALUES)];
  for (let group = 0; group < ENTRIES; group++) {
    let largest = 0;
    for (let at = 0; at < GROUP_VALUES; at++) {
      values[at] = EXPERT_DEVIATION * Math.abs(normal[Math.floor(random() * ENTRIES)]);
      largest = Math.max(largest, values[at]);
    }
    const exponent = Math.ceil(Math.log2(largest / 6));
    const scale = 2 ** exponent;
    groups.scales[group] = 127 + exponent;
    for (let at = 0; at < GROUP_VALUES; at++) {
      groups.magnitudes[4 * group + (at >> 3)] |= nearestCode(values[at] / scale) << (4 * (at & 7));
    }
  }
  return groups;
}
