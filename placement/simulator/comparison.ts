// Simulates a plan beside simpler layouts, on its first 1 to N drives. The result is what `simulate --json` prints.
import { UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { sum } from '../../support/units.js';
import { effectiveRate, heldBlocks, modelBytes, type Layout, type Plan } from '../planner/plan.js';
import { planLayout, type PlannerDrive } from '../planner/planner.js';
import { storeOverhead } from '../store/store.js';
import { rankedReplicaLayout, roundRobinLayout } from './baselines.js';
import { simulateLayers, type SimulationResult, type Slowdown } from './simulator.js';
import type { SimulatedLayer } from './workload.js';

export interface Summary {
  /** Mean time to a layer's last read, over the floor. */
  readonly barrier_ratio: number;
  readonly mean_ms: number;
  readonly floor_ms: number;
  readonly p50_ms: number;
  readonly p95_ms: number;
  readonly p99_ms: number;
  readonly max_ms: number;
  /** The speed if reads were all that a token cost, and nothing were cached. */
  readonly tokens_per_second: number;
}

export const STRATEGIES = ['planned', 'ranked_replicas', 'round_robin'] as const;
export type Strategy = (typeof STRATEGIES)[number];

export const STRATEGY_NAMES: Readonly<Record<Strategy, string>> = {
  planned: 'This plan',
  ranked_replicas: 'Usage-ranked replicas',
  round_robin: 'Round-robin',
};

/** The strategies on the plan's first `drives` drives. */
export interface LadderStep extends Record<Strategy, Summary> {
  readonly drives: number;
  /** False when these drives are too small for the model, and were simulated as if they were just large enough. */
  readonly fits: boolean;
}

export interface SimulationReport extends Summary {
  /** Its name, for people. */
  readonly model?: string;
  readonly workload: 'trace' | 'synthetic';
  readonly layers: number;
  readonly slowdown: Slowdown | null;
  readonly drives: readonly { location: string; rate: number; bytes_held: number; read_share: number }[];
  readonly ladder: readonly LadderStep[];
}

export interface Comparison {
  readonly report: SimulationReport;
  /** Each strategy's simulation on all the drives. */
  readonly results: Record<Strategy, SimulationResult>;
}

export function summarize({ times, floors }: SimulationResult, { layers }: ExpertGeometry): Summary {
  const sorted = times.toSorted((a, b) => a - b);
  const quantile = (share: number): number => sorted[Math.ceil(share * sorted.length) - 1];
  const mean = sum(times) / times.length;
  return {
    barrier_ratio: sum(times) / sum(floors),
    mean_ms: mean,
    floor_ms: sum(floors) / floors.length,
    p50_ms: quantile(0.5),
    p95_ms: quantile(0.95),
    p99_ms: quantile(0.99),
    max_ms: quantile(1),
    tokens_per_second: 1000 / (mean * layers),
  };
}

const byStrategy = <Value>(valueOf: (strategy: Strategy) => Value): Record<Strategy, Value> => ({
  planned: valueOf('planned'),
  ranked_replicas: valueOf('ranked_replicas'),
  round_robin: valueOf('round_robin'),
});

/** The first `count` drives with a layout of their own. A copy counts as room of its size. */
function planFewer(plan: Plan, all: readonly PlannerDrive[], count: number) {
  const { geometry, usage } = plan;
  const drives = all.slice(0, count);
  if (count === all.length) return { drives, layout: plan, fits: true };
  try {
    return { drives, layout: planLayout({ geometry, drives, usage }), fits: true };
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const totalRate = sum(drives.map(({ rate }) => rate));
    const slack = storeOverhead(geometry) + geometry.expertBytes;
    const grown = drives.map(({ rate, capacity }) => ({
      rate,
      capacity: Math.max(capacity, (modelBytes(geometry) * rate) / totalRate + slack),
    }));
    return { drives: grown, layout: planLayout({ geometry, drives: grown, usage }), fits: false };
  }
}

export function compareLayouts(
  plan: Plan,
  layers: readonly SimulatedLayer[],
  { model, workload, slowdown }: Pick<SimulationReport, 'model' | 'workload'> & { readonly slowdown?: Slowdown },
): Comparison {
  const { geometry, usage } = plan;
  const held = heldBlocks(plan).map((blocks) => blocks * geometry.blockBytes);
  const all = plan.drives.map((drive, at) => ({
    rate: effectiveRate(drive),
    capacity: drive.kind === 'copy' ? held[at] + storeOverhead(geometry) : drive.capacity,
  }));
  const rungs = all.map((_, last) => {
    const { drives, layout, fits } = planFewer(plan, all, last + 1);
    const rates = drives.map(({ rate }) => rate);
    const capacities = drives.map(({ capacity }) => capacity);
    const layouts: Record<Strategy, Layout> = {
      planned: layout,
      ranked_replicas: rankedReplicaLayout(geometry, capacities, usage),
      round_robin: roundRobinLayout(geometry, drives.length),
    };
    const results = byStrategy((strategy) =>
      simulateLayers({
        geometry,
        rates,
        layout: layouts[strategy],
        layers,
        slowdown,
        wholeExperts: strategy !== 'planned',
      }),
    );
    return { drives: drives.length, fits, results };
  });
  const { results } = rungs[rungs.length - 1];
  const { bytesByDrive } = results.planned;
  const report = {
    ...summarize(results.planned, geometry),
    model,
    workload,
    layers: layers.length,
    slowdown: slowdown ?? null,
    drives: plan.drives.map(({ location }, at) => ({
      location,
      rate: all[at].rate,
      bytes_held: held[at],
      read_share: bytesByDrive[at] / sum(bytesByDrive),
    })),
    ladder: rungs.map(({ drives, fits, results: own }) => ({
      drives,
      fits,
      ...byStrategy((strategy) => summarize(own[strategy], geometry)),
    })),
  };
  return { report, results };
}
