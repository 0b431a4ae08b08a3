// `bench drives`: runs the two drive benchmarks on a scratch file of real-size experts, and words their results.
import { UserError } from '../../support/errors.js';
import { expertGeometry, type ExpertGeometry } from '../../model/expert-geometry.js';
import { K3_CONFIG } from '../../setup/releases/kimi-k3.js';
import { syntheticLayers, traceLayers, type SimulatedLayer } from '../../placement/simulator/workload.js';
import { readTrace } from '../../placement/planner/usage-trace.js';
import { markdownTable } from '../../support/text-table.js';
import { formatRate, sum } from '../../support/units.js';
import { measureLadder, type Rung } from './ladder.js';
import { withScratchExperts } from './scratch.js';
import { measureUnpaced, type UnpacedRates } from './unpaced.js';
import type { Spread } from '../harness/spread.js';
import { formatSeconds } from '../harness/text.js';

export interface DriveBenchOptions {
  readonly dir: string;
  readonly only?: 'ladder' | 'unpaced';
  readonly experts: number;
  readonly layers: number;
  readonly scale: number;
  readonly rounds: number;
  readonly trace?: string;
  readonly onWarning: (message: string) => void;
}

export interface DriveBenchResult {
  readonly unpaced?: UnpacedRates;
  readonly ladder?: readonly Rung[];
}

/** Evenly spaced through the trace, if there is one. */
function chooseLayers(geometry: ExpertGeometry, { trace, layers, onWarning }: DriveBenchOptions): SimulatedLayer[] {
  if (trace === undefined) return syntheticLayers(geometry, layers);
  const all = traceLayers(readTrace(trace, geometry, onWarning));
  if (all.length === 0) throw new UserError(`${trace} has no routes`);
  return Array.from({ length: layers }, (_, at) => all[Math.floor((at * all.length) / layers)]);
}

export function benchDrives(options: DriveBenchOptions): Promise<DriveBenchResult> {
  const { dir, only, scale, rounds, onWarning } = options;
  const geometry = expertGeometry(K3_CONFIG);
  const layers = chooseLayers(geometry, options);
  return withScratchExperts({ dir, geometry, count: options.experts }, async (experts) => {
    const bench = { geometry, experts, onWarning };
    return {
      unpaced: only === 'ladder' ? undefined : await measureUnpaced(bench, rounds),
      ladder: only === 'unpaced' ? undefined : await measureLadder(bench, { layers, scale }),
    };
  });
}

function unpacedTable({ sweep, layers, fio }: UnpacedRates): string {
  const row = (name: string, { median, min, max }: Spread): string[] => [
    name,
    formatRate(median),
    `${formatRate(min)} to ${formatRate(max)}`,
    fio ? `${Math.round((100 * median) / fio.median)}%` : 'fio is not installed',
  ];
  const rows = [row('deltafin, one sweep', sweep), row('deltafin, layer by layer', layers)];
  return markdownTable(['One unpaced drive', 'Median', 'Range', 'Of fio'], fio ? [row('fio', fio), ...rows] : rows);
}

function ladderTable(ladder: readonly Rung[]): string {
  return markdownTable(
    ['Paced drives', 'Total rate', 'Floor', 'Layer', '÷ floor', 'Simulated', 'Round-robin', '÷ floor', 'Simulated'],
    ladder.map(({ rates, floor, planned, roundRobin }) => [
      String(rates.length),
      formatRate(sum(rates)),
      formatSeconds(floor),
      ...[planned, roundRobin].flatMap(({ measured, simulated }) => [
        formatSeconds(measured),
        (measured / floor).toFixed(3),
        (simulated / floor).toFixed(3),
      ]),
    ]),
  );
}

export function describeDriveBench({ unpaced, ladder }: DriveBenchResult): string {
  return [unpaced && unpacedTable(unpaced), ladder && ladderTable(ladder)].filter(Boolean).join('\n\n');
}
