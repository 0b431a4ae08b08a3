// Shrinks RGBA pixels to the very bytes that Pillow gives, since the model was trained on those. Image libraries' own
// filters round differently.
import type { Size } from './picture.js';

export interface Rgba extends Size {
  readonly data: Uint8Array;
}

const CHANNELS = 4;
const WEIGHT_BITS = 22;

/** For each of `to` outputs, the input that it copies. The position is a running sum, whose rounding shows. */
function nearestInputs(from: number, to: number): number[] {
  const inputs: number[] = [];
  for (let at = from / to / 2; inputs.length < to; at += from / to) inputs.push(Math.floor(at));
  return inputs;
}

/** For an image with a palette. */
export function shrinkNearest(image: Rgba, { width, height }: Size): Rgba {
  const data = new Uint8Array(width * height * CHANNELS);
  const columns = nearestInputs(image.width, width);
  let target = 0;
  for (const row of nearestInputs(image.height, height)) {
    for (const column of columns) {
      const source = (row * image.width + column) * CHANNELS;
      for (let channel = 0; channel < CHANNELS; channel++) data[target++] = image.data[source + channel];
    }
  }
  return { width, height, data };
}

function cubic(x: number): number {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/** For each of `to` outputs, the fixed-point weights of its inputs from `first` on. */
function filterTaps(from: number, to: number): { first: number; weights: Int32Array }[] {
  const step = from / to;
  return Array.from({ length: to }, (_, output) => {
    const centre = (output + 0.5) * step;
    const first = Math.max(0, Math.trunc(centre - 2 * step + 0.5));
    const length = Math.min(from, Math.trunc(centre + 2 * step + 0.5)) - first;
    const exact = Array.from({ length }, (__, at) => cubic(Math.abs((first + at - centre + 0.5) * (1 / step))));
    const total = exact.reduce((sum, weight) => sum + weight, 0);
    const fixed = exact.map((weight) => Math.trunc((weight / total) * 2 ** WEIGHT_BITS + (weight < 0 ? -0.5 : 0.5)));
    return { first, weights: Int32Array.from(fixed) };
  });
}

/** Filters along one axis, and rounds to bytes. */
function filter(image: Rgba, axis: keyof Size, length: number): Rgba {
  if (image[axis] === length) return image;
  const [width, height] = axis === 'width' ? [length, image.height] : [image.width, length];
  const [source, target] = [image.data, new Uint8ClampedArray(width * height * CHANNELS)];
  const [taps, isAcross] = [filterTaps(image[axis], length), axis === 'width'];
  const stride = CHANNELS * (isAcross ? 1 : image.width);
  const half = 1 << (WEIGHT_BITS - 1);
  for (let y = 0, out = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const { first, weights } = taps[isAcross ? x : y];
      let at = CHANNELS * (isAcross ? y * image.width + first : first * image.width + x);
      let [red, green, blue, alpha] = [half, half, half, half];
      for (let tap = 0; tap < weights.length; tap++, at += stride) {
        red += weights[tap] * source[at];
        green += weights[tap] * source[at + 1];
        blue += weights[tap] * source[at + 2];
        alpha += weights[tap] * source[at + 3];
      }
      target[out++] = red >> WEIGHT_BITS;
      target[out++] = green >> WEIGHT_BITS;
      target[out++] = blue >> WEIGHT_BITS;
      target[out++] = alpha >> WEIGHT_BITS;
    }
  }
  return { width, height, data: new Uint8Array(target.buffer) };
}

/** Changes each colour of the pixels that are not opaque, in place. */
function changeColours({ data }: Rgba, change: (colour: number, alpha: number) => number): void {
  for (let at = 0; at < data.length; at += CHANNELS) {
    const alpha = data[at + 3];
    for (let channel = 0; alpha < 255 && channel < 3; channel++) data[at + channel] = change(data[at + channel], alpha);
  }
}

/** The bicubic filter, on colours premultiplied by their alpha. It overwrites `image`. */
export function shrinkBicubic(image: Rgba, size: Size): Rgba {
  changeColours(image, (colour, alpha) => {
    const product = colour * alpha + 128;
    return (product + (product >> 8)) >> 8;
  });
  const axes: (keyof Size)[] = image.height > 100 * image.width ? ['height', 'width'] : ['width', 'height'];
  const result = axes.reduce((filtered, axis) => filter(filtered, axis, size[axis]), image);
  changeColours(result, (colour, alpha) => (alpha === 0 ? colour : Math.min(255, Math.floor((255 * colour) / alpha))));
  return result;
}
