// Times the vision tower at Kimi K3's sizes, on synthetic weights and pixels. Decoding and resizing are not included.
import { randomFillSync } from 'node:crypto';
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Backend } from '../../gpu-worker/backend/backend.js';
import { PATCHES_PER_TOKEN, towerBytes } from '../../gpu-worker/models/vision/layout.js';
import { VisionTower } from '../../gpu-worker/models/vision/tower.js';
import { normalBf16 } from '../../model/packing/synthetic.js';
import { encodeSafetensorsHeader, tensorBytes } from '../../model/safetensors.js';
import type { TensorLocation } from '../../model/types.js';
import type { VisionCheckpoint } from '../../model/vision/checkpoint.js';
import { K3_PIXEL_SETTINGS, type TowerConfig } from '../../model/vision/config.js';
import { chooseSize, tokensOf, type Size } from '../../model/vision/picture.js';
import { pictureOf, sharedBytes } from '../../model/vision/pixels.js';
import { towerTensors } from '../../model/vision/tensors.js';
import { textTable, threeDigits } from '../../support/text-table.js';
import { formatBytes } from '../../support/units.js';
import { spreadOf, type Spread } from '../harness/spread.js';
import { formatRange, formatSeconds } from '../harness/text.js';

export const K3_TOWER: TowerConfig = {
  patchSize: 14,
  width: 1024,
  blocks: 27,
  heads: 12,
  headSize: 128,
  inner: 4096,
  table: { width: 64, height: 64 },
  textWidth: 7168,
  projectorEpsilon: 1e-5,
};

export interface VisionTiming extends Size {
  readonly tokens: number;
  /** From the pixels to the embeddings in host memory, with the weights read from a file that the system has cached. */
  readonly seconds: Spread;
  readonly flops: number;
  /** The most that was allocated on the device at once, apart from the backend's own scratch memory. */
  readonly peak_bytes: number;
  /** What the memory plan makes room for. */
  readonly planned_bytes: number;
}

export interface VisionReport {
  readonly device: string;
  readonly blocks: number;
  readonly images: readonly VisionTiming[];
}

const BF16_ONE = 0x3f80;

/** Norm weights are 1. A matrix repeats normal values, scaled so that its outputs are about as large as its inputs. */
export function writeSyntheticTower(file: string, config: TowerConfig): VisionCheckpoint {
  const specs = towerTensors(config);
  const header = encodeSafetensorsHeader(specs);
  writeFileSync(file, header);
  const tensors = new Map<string, TensorLocation>();
  let offset = header.length;
  for (const [name, spec] of specs) {
    const bytes = tensorBytes(spec);
    const deviation = Math.sqrt((2 * spec.shape[0]) / bytes);
    const pattern = spec.shape.length === 1 ? Uint16Array.of(BF16_ONE) : normalBf16(100_003, deviation, tensors.size);
    appendFileSync(file, Buffer.alloc(bytes, new Uint8Array(pattern.buffer)));
    tensors.set(name, { file, offset, bytes, ...spec });
    offset += bytes;
  }
  return { config, pixels: K3_PIXEL_SETTINGS, tensors };
}

/** Follows what is allocated through the backend that it returns. */
function metered(backend: Backend): { backend: Backend; peakBytes: () => number } {
  const sizes = new Map<number, number>();
  let [held, peak] = [0, 0];
  const meter: Partial<Backend> = {
    allocate(bytes) {
      const buffer = backend.allocate(bytes);
      sizes.set(buffer, bytes);
      peak = Math.max(peak, (held += bytes));
      return buffer;
    },
    free(buffer) {
      held -= sizes.get(buffer) ?? 0;
      backend.free(buffer);
    },
  };
  const get = (_: Backend, name: keyof Backend): unknown => meter[name] ?? backend[name].bind(backend);
  return { backend: new Proxy(backend, { get }), peakBytes: () => peak };
}

function flopsOf({ width, blocks, heads, headSize, inner }: TowerConfig, patches: number): number {
  return 2 * blocks * patches * (width * (4 * heads * headSize + 2 * inner) + 2 * patches * heads * headSize);
}

async function timeImage(device: Backend, vision: VisionCheckpoint, given: Size, reps: number): Promise<VisionTiming> {
  const size = chooseSize(given, vision.pixels);
  const picture = pictureOf(size, randomFillSync(sharedBytes(3 * size.width * size.height)));
  const { backend, peakBytes } = metered(device);
  const seconds: number[] = [];
  while (seconds.length < reps) {
    const start = performance.now();
    const embeddings = await new VisionTower(backend).encode(vision, picture);
    seconds.push((performance.now() - start) / 1000);
    if (!embeddings.every(Number.isFinite)) throw new Error('the tower gave values that are not finite');
  }
  const tokens = tokensOf(size, vision.config.patchSize);
  return {
    ...given,
    tokens,
    seconds: spreadOf(seconds),
    flops: flopsOf(vision.config, PATCHES_PER_TOKEN * tokens),
    peak_bytes: peakBytes(),
    planned_bytes: towerBytes(vision.config, tokens),
  };
}

export async function benchVision(
  backend: Backend,
  { sizes, blocks, reps }: { readonly sizes: readonly Size[]; readonly blocks: number; readonly reps: number },
): Promise<VisionReport> {
  const folder = mkdtempSync(join(tmpdir(), 'deltafin-bench-'));
  try {
    const vision = writeSyntheticTower(join(folder, 'tower.safetensors'), { ...K3_TOWER, blocks });
    const images: VisionTiming[] = [];
    for (const size of sizes) images.push(await timeImage(backend, vision, size, reps));
    return { device: backend.info().description, blocks, images };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

export function visionTable({ device, blocks, images }: VisionReport): string {
  const rows = images.map(({ width, height, tokens, seconds, flops, peak_bytes: peak }) => [
    `${width}×${height}`,
    String(tokens),
    formatSeconds(seconds.median),
    formatRange(seconds),
    `${threeDigits(flops / seconds.median / 1e12)} TFLOP/s`,
    formatBytes(peak),
  ]);
  return [
    `${device}: K3’s vision tower with ${blocks} of its ${K3_TOWER.blocks} blocks, on synthetic weights and pixels.`,
    '',
    textTable(['Image', 'Tokens', 'Median', 'Range', 'Rate', 'Device memory'], rows),
  ].join('\n');
}
