// The time to a layer's last read on one to four paced drives, beside its floor, the simulator and round-robin.
import { modelBytes, type Layout } from '../../placement/planner/plan.js';
import { planLayout, type PlannerDrive } from '../../placement/planner/planner.js';
import { roundRobinLayout } from '../../placement/simulator/baselines.js';
import { simulateLayers } from '../../placement/simulator/simulator.js';
import type { SimulatedLayer } from '../../placement/simulator/workload.js';
import { storeOverhead } from '../../placement/store/store.js';
import { sum } from '../../support/units.js';
import { aliasedHolder } from './aliased-experts.js';
import { timeReads, withSupply, type DriveBench } from './scratch.js';
import { REFERENCE_DRIVES } from './reference-drives.js';

/** Means over the layers, in seconds. */
export interface LayerTime {
  readonly measured: number;
  readonly simulated: number;
}

export interface Rung {
  readonly rates: readonly number[];
  readonly floor: number;
  readonly planned: LayerTime;
  readonly roundRobin: LayerTime;
}

export interface LadderOptions {
  readonly layers: readonly SimulatedLayer[];
  /** The reference rig's rates are divided by this. */
  readonly scale: number;
}

const mean = (values: readonly number[]): number => sum(values) / values.length;

async function timeLayout(
  bench: DriveBench,
  rates: readonly number[],
  layout: Layout,
  layers: readonly SimulatedLayer[],
): Promise<LayerTime> {
  const { geometry, experts } = bench;
  const drives = rates.map((limit, drive) => ({
    path: `paced-${drive + 1}`,
    holder: aliasedHolder(geometry, layout, drive, experts),
    limit,
  }));
  const times = await withSupply(bench, drives, async (supply) => {
    await timeReads(supply, layers[0]); // Starts the reading threads.
    const seconds: number[] = [];
    for (const layer of layers) seconds.push(await timeReads(supply, layer));
    return seconds;
  });
  return { measured: mean(times), simulated: mean(simulateLayers({ geometry, rates, layout, layers }).times) / 1000 };
}

/** The rig's first drive is too small for the model, so alone it is taken to be large enough. */
function firstDrives({ geometry }: DriveBench, count: number, scale: number): PlannerDrive[] {
  return REFERENCE_DRIVES.slice(0, count).map(({ rate, capacity }) => ({
    rate: rate / scale,
    capacity: count === 1 ? modelBytes(geometry) + storeOverhead(geometry) : capacity,
  }));
}

export async function measureLadder(bench: DriveBench, { layers, scale }: LadderOptions): Promise<Rung[]> {
  const { geometry } = bench;
  const layerBytes = mean(layers.map(({ experts }) => experts.length)) * geometry.expertBytes;
  const rungs: Rung[] = [];
  for (let count = 1; count <= REFERENCE_DRIVES.length; count++) {
    const drives = firstDrives(bench, count, scale);
    const rates = drives.map(({ rate }) => rate);
    const planned = await timeLayout(bench, rates, planLayout({ geometry, drives }), layers);
    const roundRobin =
      count === 1 ? planned : await timeLayout(bench, rates, roundRobinLayout(geometry, count), layers);
    rungs.push({ rates, floor: layerBytes / sum(rates), planned, roundRobin });
  }
  return rungs;
}
