// Works out which of the spine's layers fit in one kind of memory, beside the streaming buffers for the others.
import { stageGroups, type LayerLayout } from '../../gpu-worker/models/k3/spine-layout.js';
import { weightBufferBytes } from '../../gpu-worker/weights/buffers.js';
import { sum } from '../../support/units.js';

export interface LayerSize {
  readonly layer: number;
  readonly attention: number;
  readonly mlp: number;
}

export interface SpineFit {
  readonly kept: readonly LayerSize[];
  readonly streamed: readonly LayerSize[];
  /** Of the kept layers and the streaming buffers. It exceeds the room only if the buffers alone do. */
  readonly bytes: number;
}

const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

export const bytesOf = (layers: readonly LayerSize[]): number =>
  sum(layers.map(({ attention, mlp }) => attention + mlp));

/**
 * The layers in the order in which they are kept. Dense layers come first, since they need a larger streaming buffer.
 * The others are spread evenly, so that a streamed layer loads while kept ones run.
 */
export function layersByPriority(layouts: readonly LayerLayout[]): LayerSize[] {
  const [attention, mlp] = [stageGroups(layouts, 'attention'), stageGroups(layouts, 'mlp')];
  const rank = (layer: number): number => (layouts[layer].router ? (layer * GOLDEN_RATIO) % 1 : -1);
  return [...layouts.keys()]
    .sort((a, b) => rank(a) - rank(b))
    .map((layer) => ({ layer, attention: weightBufferBytes(attention[layer]), mlp: weightBufferBytes(mlp[layer]) }));
}

export function fitSpine(layers: readonly LayerSize[], room: number): SpineFit {
  const fits = Array.from({ length: layers.length + 1 }, (_, count) => {
    const [kept, streamed] = [layers.slice(0, count), layers.slice(count)];
    const largest = (stage: 'attention' | 'mlp'): number => Math.max(0, ...streamed.map((size) => size[stage]));
    return { kept, streamed, bytes: bytesOf(kept) + largest('attention') + largest('mlp') };
  });
  return fits.findLast(({ bytes }) => bytes <= room) ?? fits[0];
}
