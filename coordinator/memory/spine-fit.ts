// The sizes of the spine's layers, the order in which they are kept, and the memory that keeping some of them takes.
import { stageGroups, type LayerLayout, type Stage } from '../../gpu-worker/models/k3/spine-layout.js';
import { weightBufferBytes } from '../../gpu-worker/weights/buffers.js';
import { asStreamed } from '../../model/spine-packing.js';
import { sum } from '../../support/units.js';

export interface LayerSize {
  readonly layer: number;
  /** When it stays in memory. */
  readonly bytes: number;
  /** Of each stage as it is streamed. That is more than its part of `bytes` only where no packed copy is on disk. */
  readonly streamed: Readonly<Record<Stage, number>>;
}

const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

export const keptBytes = (layers: readonly LayerSize[]): number => sum(layers.map(({ bytes }) => bytes));

export const streamedBytes = (layers: readonly LayerSize[]): number =>
  sum(layers.map(({ streamed }) => streamed.attention + streamed.mlp));

/** The two streaming buffers that any of these layers fits. */
export function streamingBufferBytes(layers: readonly LayerSize[]): number {
  const largest = (stage: Stage): number => Math.max(0, ...layers.map(({ streamed }) => streamed[stage]));
  return largest('attention') + largest('mlp');
}

/**
 * The layers in the order in which they are kept. Dense layers come first, since they need a larger streaming buffer.
 * The others are spread evenly, so that a streamed layer loads while kept ones run.
 */
export function layersByPriority(layouts: readonly LayerLayout[]): LayerSize[] {
  const [attention, mlp] = [stageGroups(layouts, 'attention'), stageGroups(layouts, 'mlp')];
  const rank = (layer: number): number => (layouts[layer].router ? (layer * GOLDEN_RATIO) % 1 : -1);
  return [...layouts.keys()]
    .sort((a, b) => rank(a) - rank(b))
    .map((layer) => ({
      layer,
      bytes: weightBufferBytes([...attention[layer], ...mlp[layer]]),
      streamed: {
        attention: weightBufferBytes(attention[layer].map(asStreamed)),
        mlp: weightBufferBytes(mlp[layer].map(asStreamed)),
      },
    }));
}

/** Entry n is the memory that keeping the first n layers takes, with `bufferBytes` for streaming the others. */
export const keepingCosts = (
  layers: readonly LayerSize[],
  bufferBytes: (streamed: readonly LayerSize[]) => number,
): number[] =>
  Array.from(
    { length: layers.length + 1 },
    (_, count) => keptBytes(layers.slice(0, count)) + bufferBytes(layers.slice(count)),
  );

/** How many layers can be kept in `room`. It is 0 also when the streaming buffers alone do not fit. */
export const countThatFits = (costs: readonly number[], room: number): number =>
  Math.max(
    0,
    costs.findLastIndex((cost) => cost <= room),
  );
