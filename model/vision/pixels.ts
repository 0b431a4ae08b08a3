// Turns a decoded image into the picture that the tower sees: resized, and laid over a chessboard where it is transparent.
import { createHash } from 'node:crypto';
import type { PixelSettings } from './config.js';
import type { Picture, Size } from './picture.js';
import { shrinkBicubic, shrinkNearest, type Rgba } from './resize.js';

export interface DecodedImage extends Rgba {
  /** Whether its file has a palette, or one bit a pixel. Such an image is resized without filtering. */
  readonly isIndexed: boolean;
}

export const sharedBytes = (length: number): Uint8Array => new Uint8Array(new SharedArrayBuffer(length));

/** Each step is rounded to float32, as in Moonshot's processor. */
function blend(colour: number, alpha: number, background: number): number {
  const share = Math.fround(alpha / 255);
  return Math.trunc(Math.fround(Math.fround(share * colour) + Math.fround(Math.fround(1 - share) * background)));
}

function overChessboard(
  { width, height, data }: Rgba,
  { squareSize, shades }: PixelSettings['chessboard'],
): Uint8Array {
  const pixels = sharedBytes(3 * width * height);
  for (let y = 0, source = 0, target = 0; y < height; y++) {
    for (let x = 0; x < width; x++, source += 4) {
      const alpha = data[source + 3];
      const background = shades[(Math.floor(x / squareSize) + Math.floor(y / squareSize)) % 2];
      for (let channel = 0; channel < 3; channel++) {
        const colour = data[source + channel];
        pixels[target++] = alpha === 255 ? colour : blend(colour, alpha, background);
      }
    }
  }
  return pixels;
}

export function pictureOf({ width, height }: Size, pixels: Uint8Array): Picture {
  return {
    width,
    height,
    pixels,
    hash: createHash('sha256').update(`${width}x${height} `).update(pixels).digest('hex'),
  };
}

/** It may overwrite `image`. */
export function preparePicture(image: DecodedImage, size: Size, settings: PixelSettings): Picture {
  // An image that keeps its size must skip the filter, whose premultiplying loses bits.
  const isResized = size.width !== image.width || size.height !== image.height;
  const shrink = image.isIndexed ? shrinkNearest : shrinkBicubic;
  return pictureOf(size, overChessboard(isResized ? shrink(image, size) : image, settings.chessboard));
}
