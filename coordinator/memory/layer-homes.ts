// Gives each layer to one of several devices. Resident layers lie in one run for each device, so that rows are seldom
// handed over. Streamed layers go round the devices, so that every link uploads one ahead at the same time.
import { sum } from '../../support/units.js';
import { largestFitting } from './demand.js';
import { streamingBufferBytes, type LayerSize } from './spine-fit.js';

export interface HomesInput {
  /** In the order in which they are kept, which starts with layer 0. */
  readonly layers: readonly LayerSize[];
  /** By layer, what it takes on its device even when streamed: its router, its norms and a conversation's state. */
  readonly fixedBytes: readonly number[];
  /** The router that a device keeps of each layer of another that follows one of its own. */
  readonly lookAheadBytes: number;
  /** By device, the memory that there is for layers and for the expert cache. */
  readonly rooms: readonly number[];
  /** By layer, its kind of attention. */
  readonly kinds: readonly string[];
  /** Whether the sequences' states matter more than the links, as in a plan for throughput. */
  readonly favoursStates: boolean;
}

/** A device with this share of the largest one's room takes as many streamed layers. Their states would crowd a smaller. */
const FULL_TURNS_FROM = 0.5;

const inLayerOrder = (layers: readonly LayerSize[]): LayerSize[] => layers.toSorted((a, b) => a.layer - b.layer);

/** By device, its part of the `streamed` layers. To balance states, each kind of layer goes round by itself. */
function dealOut(streamed: readonly LayerSize[], { rooms, kinds, favoursStates }: HomesInput): LayerSize[][] {
  const enough = favoursStates ? Infinity : FULL_TURNS_FROM * Math.max(...rooms);
  const weights = rooms.map((room) => Math.max(1, Math.min(room, enough)));
  const dealt = rooms.map((): LayerSize[] => []);
  for (const layer of inLayerOrder(streamed)) {
    const counts = (other: LayerSize): boolean => !favoursStates || kinds[other.layer] === kinds[layer.layer];
    const loads = dealt.map((own, device) => ({ own, load: own.filter(counts).length / weights[device] }));
    loads.sort((a, b) => a.load - b.load || a.own.length - b.own.length)[0].own.push(layer);
  }
  return dealt;
}

/**
 * By device, its `streamed` layers and its run of the `resident` ones; or undefined unless every device gets a layer and
 * has `cacheBytes` to spare for each.
 */
function withRuns(
  resident: readonly LayerSize[],
  streamed: readonly (readonly LayerSize[])[],
  cacheBytes: number,
  { fixedBytes, lookAheadBytes, rooms }: HomesInput,
): LayerSize[][] | undefined {
  const isStreamed = new Set(streamed.flat().map(({ layer }) => layer));
  const overhead = ({ layer }: LayerSize): number =>
    fixedBytes[layer] + cacheBytes + (isStreamed.has(layer) || isStreamed.has(layer + 1) ? lookAheadBytes : 0);
  const homes: LayerSize[][] = [];
  let next = 0;
  for (const [device, own] of streamed.entries()) {
    const start = next;
    const end = resident.length - streamed.slice(device + 1).filter(({ length }) => length === 0).length;
    let left = rooms[device] - lookAheadBytes - streamingBufferBytes(own) - sum(own.map(overhead));
    for (; next < end && resident[next].bytes + overhead(resident[next]) <= left; next++)
      left -= resident[next].bytes + overhead(resident[next]);
    const layers = [...own, ...resident.slice(start, next)];
    if (left < 0 || layers.length === 0) return undefined;
    homes.push(layers);
  }
  return next === resident.length && homes[0].some(({ layer }) => layer === 0) ? homes : undefined;
}

/** Keeps as many layers resident as can be, and then cuts the runs so that the least cache of any layer is largest. */
function bestHomes(input: HomesInput): LayerSize[][] {
  const { layers, rooms } = input;
  for (let kept = layers.length; kept > 0; kept--) {
    const [resident, streamed] = [inLayerOrder(layers.slice(0, kept)), dealOut(layers.slice(kept), input)];
    const homesWith = (cacheBytes: number): LayerSize[][] | undefined =>
      withRuns(resident, streamed, cacheBytes, input);
    if (!homesWith(0)) continue;
    const mostCacheBytes = Math.floor(sum(rooms) / layers.length);
    const homes = homesWith(largestFitting(0, mostCacheBytes, (bytes) => homesWith(bytes) !== undefined));
    if (homes) return homes;
  }
  return dealOut(layers, input);
}

/** By layer, its device. The first has layer 0, and each has at least one, so there must be enough to go round. */
export function layerHomes(input: HomesInput): number[] {
  const deviceOf = input.layers.map(() => 0);
  for (const [device, layers] of bestHomes(input).entries()) for (const { layer } of layers) deviceOf[layer] = device;
  return deviceOf;
}
