// An image as the vision tower takes it, and how its size decides its number of tokens.
import { MERGE, type PixelSettings } from './config.js';

export interface Size {
  readonly width: number;
  readonly height: number;
}

/** An image after resizing, with nothing transparent left. */
export interface Picture extends Size {
  /** RGB bytes, row by row. They lie in shared memory, so that threads pass them on without a copy. */
  readonly pixels: Uint8Array;
  /** The SHA-256 of its size and pixels, in hex. Every cache knows a picture by this. */
  readonly hash: string;
}

/** A picture whose embeddings replace those of a prompt's `tokens` ids from `position` on. */
export interface PromptImage extends Picture {
  readonly position: number;
  readonly tokens: number;
}

/** How many tokens cover an image across and down. The last ones are padded with black. */
export const tokenGrid = ({ width, height }: Size, patchSize: number): Size => ({
  width: Math.ceil(width / (MERGE * patchSize)),
  height: Math.ceil(height / (MERGE * patchSize)),
});

export function tokensOf(size: Size, patchSize: number): number {
  const { width, height } = tokenGrid(size, patchSize);
  return width * height;
}

const scaled = ({ width, height }: Size, scale: number, longest: number): Size => ({
  width: Math.min(longest, Math.max(1, Math.floor(width * scale))),
  height: Math.min(longest, Math.max(1, Math.floor(height * scale))),
});

/** The size that Moonshot's processor chooses. The order of operations is its own, since their rounding shows. */
function releasedSize(size: Size, { patchSize, maxPatches, maxPatchesOnSide }: PixelSettings): Size {
  const longest = patchSize * maxPatchesOnSide;
  const patches = Math.max(1, Math.floor(size.width / patchSize)) * Math.max(1, Math.floor(size.height / patchSize));
  return scaled(
    size,
    Math.min(1, Math.sqrt(maxPatches / patches), longest / size.width, longest / size.height),
    longest,
  );
}

/** The size that an image is resized to. With `maxTokens` it is the largest of the same shape that stays within them. */
export function chooseSize(size: Size, settings: PixelSettings, maxTokens = Infinity): Size {
  let chosen = releasedSize(size, settings);
  const longSide = Math.max(size.width, size.height);
  for (let side = Math.max(chosen.width, chosen.height) - 1; tokensOf(chosen, settings.patchSize) > maxTokens; side--) {
    // Half a pixel more keeps the long side from being rounded down.
    chosen = scaled(size, (side + 0.5) / longSide, side);
  }
  return chosen;
}
