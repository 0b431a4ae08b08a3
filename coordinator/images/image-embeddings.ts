// Has the GPU worker encode a prompt's images just before the pass that needs them, and keeps the results by content.
// An image that a saved state covers is never encoded.
import { workspaceBytes } from '../../gpu-worker/models/k3/footprint.js';
import type { GivenEmbeddings } from '../../gpu-worker/models/vision/given-embeddings.js';
import { towerBytes } from '../../gpu-worker/models/vision/layout.js';
import type { VisionTower } from '../../gpu-worker/models/vision/tower.js';
import { readConfig } from '../../model/config.js';
import type { K3Config } from '../../model/types.js';
import { openVision } from '../../model/vision/checkpoint.js';
import type { PromptImage } from '../../model/vision/picture.js';
import { sum } from '../../support/units.js';

/** Enough for the largest image of K3, or for six screenshots of 1920 × 1080. */
const CACHE_BYTES = 512 << 20;

export interface ImageEncoder {
  /** Runs the tower in the room that a pass of `rows` rows would get. */
  encodeImage(rows: number, ...image: Parameters<VisionTower['encode']>): Promise<Float32Array>;
}

/** How many rows make a pass's workspace at least this large. The memory plan knows how to make room for a pass. */
function rowsThatTake(bytes: number, config: K3Config): number {
  const [fewer, more] = [1024, 2048].map((rows) => workspaceBytes(config, { rows, chunkRows: 1, outputRows: 1 }));
  return Math.ceil((1024 * bytes) / (more - fewer));
}

export class ImageEmbeddings {
  /** By the picture's hash, least recently used first. */
  private readonly cache = new Map<string, Float32Array>();

  constructor(
    private readonly modelRoot: string,
    /** The workspace that the device holds at all times, and so beside the tower. */
    private readonly standingBytes: number,
    private readonly encoder: ImageEncoder,
    private readonly cacheBytes = CACHE_BYTES,
  ) {}

  /** The embeddings of those `images` that lie, at least in part, among `rows` positions from `first`. */
  async within(
    images: readonly PromptImage[],
    first: number,
    rows: number,
    signal: AbortSignal,
  ): Promise<GivenEmbeddings[]> {
    const given: GivenEmbeddings[] = [];
    for (const image of images.filter(({ position, tokens }) => position < first + rows && position + tokens > first)) {
      const values = this.cache.get(image.hash) ?? (await this.encode(image, signal));
      this.keep(image.hash, values);
      given.push({ position: image.position, values });
    }
    return given;
  }

  private async encode(image: PromptImage, signal: AbortSignal): Promise<Float32Array> {
    // It is opened for each image, so that files which `setup` adds are found without a restart.
    const vision = await openVision(this.modelRoot);
    const rows = rowsThatTake(this.standingBytes + towerBytes(vision.config, image.tokens), readConfig(this.modelRoot));
    signal.throwIfAborted();
    const cancelled = new Int32Array(new SharedArrayBuffer(4));
    const cancel = (): void => void Atomics.store(cancelled, 0, 1);
    signal.addEventListener('abort', cancel);
    return this.encoder
      .encodeImage(rows, vision, image, cancelled)
      .finally(() => signal.removeEventListener('abort', cancel));
  }

  /** The newest entry always stays, since the next pass may go on inside that image. */
  private keep(hash: string, values: Float32Array): void {
    this.cache.delete(hash);
    let bytes = sum([values, ...this.cache.values()].map(({ byteLength }) => byteLength));
    for (const [oldest, { byteLength }] of this.cache) {
      if (bytes <= this.cacheBytes) break;
      this.cache.delete(oldest);
      bytes -= byteLength;
    }
    this.cache.set(hash, values);
  }
}
