// Seeded weights that pack as Kimi K3's do: normal values, rounded to BF16 or to MXFP4.

const EXPERT_DEVIATION = 0.025;
const SCALE_GROUP = 32;
const LARGEST_MXFP4 = 6;
/** The code of the magnitude that is nearest to a value, by the whole number of quarters in that value. */
const NEAREST_CODE = Uint8Array.of(0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 7, 7, 7, 7, 7);

/** Returns a function that fills an array of even length with normal values, by Marsaglia's polar method. */
function normalSource(deviation: number, seed: number): (values: Float32Array) => void {
  const state = Int32Array.of(Math.imul(seed + 1, 0x9e3779b1) || 1);
  const uniform = (): number => {
    state[0] ^= state[0] << 13;
    state[0] ^= state[0] >>> 17;
    state[0] ^= state[0] << 5;
    return state[0] / 2 ** 31;
  };
  return (values) => {
    for (let i = 0; i < values.length;) {
      const x = uniform();
      const y = uniform();
      const square = x * x + y * y;
      if (square >= 1) continue;
      const factor = deviation * Math.sqrt((-2 * Math.log(square)) / square);
      values[i++] = x * factor;
      values[i++] = y * factor;
    }
  };
}

export function normalBf16(count: number, deviation: number, seed: number): Uint16Array {
  const draw = normalSource(deviation, seed);
  const [values, floats] = [new Uint16Array(count), new Float32Array(256)];
  const bits = new Uint32Array(floats.buffer);
  for (let i = 0; i < count; i++) {
    if (i % floats.length === 0) draw(floats);
    const word = bits[i % floats.length];
    values[i] = (word + 0x7fff + ((word >>> 16) & 1)) >>> 16;
  }
  return values;
}

/** `count` MXFP4 weights, two to a byte, and a scale for every 32. A weight that rounds to zero keeps its sign. */
export function normalExpertMatrix(count: number, seed: number): { weights: Uint8Array; scales: Uint8Array } {
  const draw = normalSource(EXPERT_DEVIATION, seed);
  const [weights, scales] = [new Uint8Array(count / 2), new Uint8Array(count / SCALE_GROUP)];
  const values = new Float32Array(SCALE_GROUP);
  for (let group = 0; group < scales.length; group++) {
    draw(values);
    let largest = 0;
    for (let i = 0; i < SCALE_GROUP; i++) largest = Math.max(largest, Math.abs(values[i]));
    const exponent = Math.ceil(Math.log2(largest / LARGEST_MXFP4));
    const toQuarters = 2 ** (2 - exponent);
    scales[group] = 127 + exponent;
    for (let i = 0; i < SCALE_GROUP; i++) {
      const code = NEAREST_CODE[Math.floor(Math.abs(values[i]) * toQuarters)] | (Number(values[i] < 0) << 3);
      weights[(group * SCALE_GROUP + i) >> 1] |= code << (4 * (i & 1));
    }
  }
  return { weights, scales };
}

/** The 51 blocks of an expert: each of its three matrices' weights, then that matrix's scales. */
export function normalExpert(latent: number, inner: number, seed: number): Uint8Array {
  const matrices = [0, 1, 2].map((matrix) => normalExpertMatrix(latent * inner, 3 * seed + matrix));
  return new Uint8Array(Buffer.concat(matrices.flatMap(({ weights, scales }) => [weights, scales])));
}
