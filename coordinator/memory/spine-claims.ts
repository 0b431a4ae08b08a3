// Takes the room of the spine's layers: on each device, and then in the RAM that the devices share.
import { sum } from '../../support/units.js';
import type { Budget } from './budget.js';
import type { DeviceClaims, Division } from './device-claims.js';
import type { PlanInput } from './plan-input.js';
import { countThatFits, keepingCosts, streamingBufferBytes, type LayerSize } from './spine-fit.js';

/** A device that has taken the room of its layers. */
export interface LoadedDevice extends DeviceClaims {
  /** Entry n is the memory that n of its layers take there. It ends at the number that are there when idle. */
  readonly costs: readonly number[];
  /** The one of those that is left when it has evicted all that it will. */
  readonly leastCost: number;
}

export interface SpineClaims {
  readonly devices: readonly LoadedDevice[];
  /** The layers that no device has room for, in the order in which RAM keeps them. */
  readonly spilled: readonly LayerSize[];
  /** As a device's `costs`, for those layers in the RAM beside discrete GPUs. */
  readonly ramCosts: readonly number[];
  /** The RAM that paged sequences take when all are open. */
  readonly pagedBytes: number;
  /** The RAM that sequences may need beyond what evicting layers can free. */
  readonly stillNeeded: number;
}

/** Keeps as many layers as fit, and returns the costs up to theirs. Evicting them must be able to free `leastDemand`. */
function takeLayers(budget: Budget, allCosts: readonly number[], leastDemand: number): number[] {
  budget.require(Math.min(...allCosts) + leastDemand);
  const costs = allCosts.slice(0, countThatFits(allCosts, budget.left) + 1);
  budget.take('spine', costs[costs.length - 1]);
  return costs;
}

function load({ config, device: { integrated } }: PlanInput, device: DeviceClaims): LoadedDevice {
  const { budget, demand, layers } = device;
  const [room, leastDemand] = [budget.left, demand.least(budget.total)];
  // On an integrated GPU a streamed stage passes through a host buffer and a device buffer in the same memory.
  const allCosts = keepingCosts(layers, (rest) => (integrated ? 2 : 1) * streamingBufferBytes(rest));
  const costs = takeLayers(budget, allCosts, leastDemand);
  // Streaming a dense layer takes larger buffers, in RAM too, so those are evicted only if nothing else will do.
  const withDense = Math.min(...costs.slice(layers.filter(({ layer }) => layer < config.denseLayers).length));
  const leastCost = withDense + leastDemand <= room ? withDense : Math.min(...costs);
  return { ...device, costs, leastCost };
}

/** The memory of its layers, with all of its budget that nothing has taken yet. */
export const roomOf = ({ costs, budget }: LoadedDevice): number => costs[costs.length - 1] + budget.left;

/** The resident layers that the longest contexts and the widest pass would evict. */
function evictable(device: LoadedDevice): LayerSize[] {
  const { demand, layers, costs, leastCost } = device;
  const mostDemand = demand.ofPool(demand.parallel * demand.mostContext, demand.mostContext) + demand.ofMostRows();
  return layers.slice(countThatFits(costs, Math.max(leastCost, roomOf(device) - mostDemand)), costs.length - 1);
}

export function takeSpine(input: PlanInput, ram: Budget, division: Division): SpineClaims {
  const devices = division.devices.map((device) => load(input, device));
  const resident = new Set(devices.flatMap(({ layers, costs }) => layers.slice(0, costs.length - 1)));
  const spilled = division.layers.filter((layer) => !resident.has(layer));
  if (devices[0].budget === ram) {
    const { demand, costs, leastCost } = devices[0];
    const stillNeeded = Math.max(0, demand.least(ram.total) - (costs[costs.length - 1] - leastCost));
    return { devices, spilled, ramCosts: [0], pagedBytes: 0, stillNeeded };
  }

  // Each device has streaming buffers in RAM, which must also fit any layer that it may have to evict.
  const evictables = devices.map(evictable);
  const bufferBytes = (onDisk: readonly LayerSize[]): number =>
    sum(
      evictables.map((own, device) =>
        streamingBufferBytes([...own, ...onDisk.filter(({ layer }) => division.deviceOf[layer] === device)]),
      ),
    );
  const pagedBytes = sum(devices.map(({ demand }) => demand.inRam(demand.parallel)));
  const ramCosts = takeLayers(ram, keepingCosts(spilled, bufferBytes), pagedBytes);
  const evictableInRam = ramCosts[ramCosts.length - 1] - Math.min(...ramCosts);
  return { devices, spilled, ramCosts, pagedBytes, stillNeeded: Math.max(0, pagedBytes - evictableInRam) };
}
