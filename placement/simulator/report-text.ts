// A simulation in words and tables, for the terminal and for the HTML report.
import { formatBytes, formatRate } from '../../support/units.js';
import { gain, percent, textTable, threeDigits } from '../../support/text-table.js';
import { STRATEGIES, STRATEGY_NAMES, type SimulationReport, type Summary } from './comparison.js';
import { LATENCY_MS } from './simulator.js';

type Cells = [head: string[], rows: string[][]];

export function conditionsOf({ model, layers, workload, slowdown }: SimulationReport): string {
  const routing = workload === 'trace' ? 'from the trace' : 'of synthetic routing';
  const slow = slowdown ? `, and one drive ${slowdown.factor}× slower in ${percent(slowdown.share)} of layers` : '';
  return `Simulated${model ? ` for ${model}` : ''}: ${layers} layers ${routing}, with ${LATENCY_MS} ms of latency a read and no cache${slow}.`;
}

export const headlineOf = (report: SimulationReport): string =>
  `A layer takes ${threeDigits(report.mean_ms)} ms, ${report.barrier_ratio.toFixed(3)} × the floor of ` +
  `${threeDigits(report.floor_ms)} ms: ${threeDigits(report.tokens_per_second)} tokens/s from reads alone.`;

/** In tokens a second from reads alone. */
export function gainsOf({ ladder }: SimulationReport): string {
  const [first, all] = [ladder[0], ladder[ladder.length - 1]];
  const over = (other: Summary): string => gain(all.planned.tokens_per_second, other.tokens_per_second);
  const alone = all === first ? '' : `, and ${over(first.planned)} over its first drive alone`;
  return `This plan gains ${over(all.round_robin)} over round-robin, ${over(all.ranked_replicas)} over usage-ranked replicas${alone}.`;
}

export const driveCells = ({ drives }: SimulationReport): Cells => [
  ['Drive', 'Rate', 'Holds', 'Share of reads'],
  drives.map((drive) => [
    drive.location,
    formatRate(drive.rate),
    formatBytes(drive.bytes_held),
    percent(drive.read_share),
  ]),
];

export const tailCells = ({ ladder }: SimulationReport): Cells => [
  ['Layout', 'barrier_ratio', 'Mean ms', 'p50', 'p95', 'p99', 'Max', 'Tokens/s'],
  STRATEGIES.map((strategy) => {
    const { barrier_ratio, mean_ms, p50_ms, p95_ms, p99_ms, max_ms, tokens_per_second } =
      ladder[ladder.length - 1][strategy];
    const figures = [mean_ms, p50_ms, p95_ms, p99_ms, max_ms, tokens_per_second].map(threeDigits);
    return [STRATEGY_NAMES[strategy], barrier_ratio.toFixed(3), ...figures];
  }),
];

export const ladderCells = ({ ladder }: SimulationReport): Cells => [
  ['Drives', ...STRATEGIES.map((strategy) => STRATEGY_NAMES[strategy])],
  ladder.map((rung) => [
    `${rung.drives}${rung.fits ? '' : ' *'}`,
    ...STRATEGIES.map((strategy) => {
      const { tokens_per_second, barrier_ratio } = rung[strategy];
      return `${threeDigits(tokens_per_second)} tok/s (${barrier_ratio.toFixed(2)})`;
    }),
  ]),
];

export const ladderNote = ({ ladder }: SimulationReport): string =>
  'The first drives of the plan, with a layer’s time over its floor in brackets.' +
  (ladder.every(({ fits }) => fits) ? '' : ' * Too small for the model; simulated as if just large enough.');

export const describeSimulation = (report: SimulationReport): string =>
  [
    `${conditionsOf(report)}\n${headlineOf(report)}\n${gainsOf(report)}`,
    textTable(...driveCells(report)),
    textTable(...tailCells(report)),
    `${textTable(...ladderCells(report))}\n${ladderNote(report)}\n`,
  ].join('\n\n');
