// What the host computes for each patch of a picture: its normalised pixels, its position embedding and its rotary
// angles. Attention does not care in which order patches lie, so the four that merge into one token lie together.
import type { VisionCheckpoint } from '../../../model/vision/checkpoint.js';
import { MERGE } from '../../../model/vision/config.js';
import { tokenGrid, type Picture, type Size } from '../../../model/vision/picture.js';
import { PATCH_EMBEDDING } from '../../../model/vision/tensors.js';
import { readFloats } from '../../weights/host-tensors.js';
import { tensorNamed } from '../k3/spine-layout.js';
import { PATCHES_PER_TOKEN, widthsOf } from './layout.js';

const ROTARY_BASE = 10_000;

/** The two table entries around patch `index` of `patches`, and the second one's share. */
function between(index: number, patches: number, entries: number): [first: number, second: number, share: number] {
  const at = Math.min(entries - 1, Math.max(0, ((index + 0.5) * entries) / patches - 0.5));
  return [Math.floor(at), Math.min(entries - 1, Math.floor(at) + 1), at - Math.floor(at)];
}

export class PatchInputs {
  readonly count: number;
  /** In patches. */
  private readonly grid: Size;

  constructor(
    private readonly vision: VisionCheckpoint,
    private readonly picture: Picture,
  ) {
    const tokens = tokenGrid(picture, vision.config.patchSize);
    this.grid = { width: MERGE * tokens.width, height: MERGE * tokens.height };
    this.count = this.grid.width * this.grid.height;
  }

  /** By channel, row and column. Past the picture's edge the bytes are 0, which is black. */
  pixels(first: number, count: number): Float32Array {
    const { patchSize, mean, deviation } = this.vision.pixels;
    const { width, height, pixels } = this.picture;
    const levels = mean.map((middle, channel) =>
      Float32Array.from({ length: 256 }, (_, byte) => (byte / 255 - middle) / deviation[channel]),
    );
    return this.tabulate(first, count, widthsOf(this.vision.config).patch, (line, column, row) => {
      let at = 0;
      for (let channel = 0; channel < 3; channel++) {
        for (let y = row * patchSize; y < (row + 1) * patchSize; y++) {
          for (let x = column * patchSize; x < (column + 1) * patchSize; x++) {
            line[at++] = levels[channel][x < width && y < height ? pixels[3 * (y * width + x) + channel] : 0];
          }
        }
      }
    });
  }

  readPositionTable(): Float32Array {
    return readFloats(tensorNamed(this.vision.tensors, `${PATCH_EMBEDDING}pos_emb.weight`));
  }

  /** The table of position embeddings, stretched bilinearly over the grid. */
  positions(first: number, count: number, entries: Float32Array): Float32Array {
    const { width, table } = this.vision.config;
    return this.tabulate(first, count, widthsOf(this.vision.config).hidden, (line, column, row) => {
      const [left, right, across] = between(column, this.grid.width, table.width);
      const [top, bottom, down] = between(row, this.grid.height, table.height);
      const [a, b] = [width * (top * table.width + left), width * (top * table.width + right)];
      const [c, d] = [width * (bottom * table.width + left), width * (bottom * table.width + right)];
      for (let i = 0; i < width; i++) {
        const upper = entries[a + i] + across * (entries[b + i] - entries[a + i]);
        const lower = entries[c + i] + across * (entries[d + i] - entries[c + i]);
        line[i] = upper + down * (lower - upper);
      }
    });
  }

  /** Cosines, then sines, for each pair of a head's channels. Even pairs turn with the column, and odd with the row. */
  turns(): Float32Array {
    const { headSize } = this.vision.config;
    const { head } = widthsOf(this.vision.config);
    const rates = Array.from({ length: headSize / 2 }, (_, pair) => ROTARY_BASE ** ((-4 * (pair >> 1)) / headSize));
    const places = Array.from({ length: Math.max(this.grid.width, this.grid.height) }, (_, place) => place);
    const [cosines, sines] = [Math.cos, Math.sin].map((of) =>
      places.map((place) => rates.map((rate) => of(place * rate))),
    );
    return this.tabulate(0, this.count, head, (line, column, row) => {
      for (let pair = 0; pair < rates.length; pair++) {
        const place = pair % 2 === 0 ? column : row;
        line[pair] = cosines[place][pair];
        line[head / 2 + pair] = sines[place][pair];
      }
    });
  }

  private tabulate(
    first: number,
    count: number,
    cols: number,
    fill: (line: Float32Array, column: number, row: number) => void,
  ): Float32Array {
    const values = new Float32Array(count * cols);
    const tokensAcross = this.grid.width / MERGE;
    for (let at = 0; at < count; at++) {
      const [token, corner] = [Math.floor((first + at) / PATCHES_PER_TOKEN), (first + at) % PATCHES_PER_TOKEN];
      const column = MERGE * (token % tokensAcross) + (corner % MERGE);
      const row = MERGE * Math.floor(token / tokensAcross) + Math.floor(corner / MERGE);
      fill(values.subarray(at * cols, (at + 1) * cols), column, row);
    }
    return values;
  }
}
