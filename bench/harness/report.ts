// Draws saved runs as one HTML page: their figures side by side, then each run's settings and its drives over time.
import { Plot } from '../../support/report/libraries.bundle.js';
import { chart, heading, page, PALETTE, paragraph, table, type Html } from '../../support/report/page.js';
import { formatSeconds } from './text.js';
import { differences, rateCells, type ComparedArm } from './comparison.js';
import { armLines, FIGURE_COLUMNS, FIGURE_TITLES, figureRows, modelName, runLines } from './describe.js';
import { figuresOf, type Figure, type FigureName } from './figures.js';
import type { Arm, BenchRun } from './record.js';

export interface NamedRun {
  readonly name: string;
  readonly run: BenchRun;
}

const COMPARED: readonly FigureName[] = ['decode', 'prefill', 'load', 'first_token', 'process'];
const ROW_HEIGHT = 46;

const shortened = (label: string): string => (label.length > 40 ? `${label.slice(0, 14)}…${label.slice(-25)}` : label);

function comparisonChart(rows: readonly Figure[]): Html {
  const longest = Math.max(...rows.map(({ seconds }) => seconds.max));
  const [unit, scale] = longest < 1 ? ['Milliseconds', 1000] : ['Seconds', 1];
  const bars = rows.map(({ seconds, floor_seconds: floor = NaN }, row) => ({
    row,
    median: scale * seconds.median,
    min: scale * Math.max(0, seconds.min),
    max: scale * seconds.max,
    floor: scale * floor,
    label: formatSeconds(seconds.median),
  }));
  const labels = rows.map(({ of }) => shortened(of));
  return chart(
    `Median times. ${rows.map(({ of }, row) => `${of}: ${bars[row].label}`).join('; ')}.`,
    {
      height: 50 + ROW_HEIGHT * rows.length,
      marginTop: 20,
      marginLeft: 16,
      marginRight: 70,
      x: { label: `${unit}; less is better`, grid: true, ticks: 5 },
      y: { type: 'band', axis: null, paddingInner: 0.55, paddingOuter: 0.1 },
      marks: [
        Plot.barX(bars, { y: 'row', x: 'median', fill: PALETTE[0] }),
        Plot.barX(bars, { y: 'row', x1: 0, x2: 'floor', fill: PALETTE[1], insetTop: 14 }),
        Plot.text(bars, { y: 'row', x: 0, text: labels, textAnchor: 'start', dy: -19 }),
        Plot.ruleY(bars, { y: 'row', x1: 'min', x2: 'max', strokeWidth: 1.5, marker: 'tick' }),
        Plot.text(bars, { y: 'row', x: 'max', text: 'label', textAnchor: 'start', dx: 8 }),
      ],
    },
    ['Median, with a line from fastest to slowest', 'Floor'],
  );
}

function labelOf({ name, run }: NamedRun, of: string, runs: readonly NamedRun[]): string {
  const label = runs.length > 1 ? `${name}: ${of}` : of;
  return run.failure === undefined ? label : `${label} (failed)`;
}

function overview(runs: readonly NamedRun[]): Html[] {
  const arms = runs.flatMap((named) =>
    named.run.arms.map((arm): ComparedArm => ({ label: labelOf(named, arm.name, runs), arm, run: named.run })),
  );
  const models = [...new Set(arms.map(({ arm, run }) => modelName(arm, run)))];
  const { names, cells } = differences(arms);
  const isUnlike = names.includes('model') || names.includes('prompt');
  const warning = isUnlike ? ' They did different work, so a gain need not come from a setting.' : '';
  return [
    paragraph(`${models.length > 1 ? 'Models' : 'Model'}: ${models.join('; ')}.`),
    table(...rateCells(arms)),
    ...(arms.length > 1 ? [paragraph('In brackets is the gain over the first arm.')] : []),
    ...(names.length > 0
      ? [heading('What differs'), paragraph(`The arms differ in: ${names.join(', ')}.${warning}`), table(...cells)]
      : []),
  ];
}

/** A prefill's time for each of its tokens. */
function perPromptToken(figure: Figure, { arms }: BenchRun): Figure {
  const tokens = Math.max(1, arms.find(({ name }) => name === figure.of)?.trials[0].prefill.tokens ?? 1);
  const { median, min, max } = figure.seconds;
  const seconds = { median: median / tokens, min: min / tokens, max: max / tokens };
  return { ...figure, seconds, floor_seconds: figure.floor_seconds && figure.floor_seconds / tokens };
}

function charts(runs: readonly NamedRun[]): Html[] {
  const figures = runs.flatMap((named) =>
    figuresOf(named.run).map((figure) => ({
      ...(figure.figure === 'prefill' ? perPromptToken(figure, named.run) : figure),
      of: labelOf(named, figure.of, runs),
    })),
  );
  return COMPARED.flatMap((name) => {
    const rows = figures.filter(({ figure }) => figure === name);
    const title =
      name === 'prefill' ? 'Prefill, per token' : FIGURE_TITLES[name].replace(/^./, (letter) => letter.toUpperCase());
    return rows.length > 0 ? [heading(title), comparisonChart(rows)] : [];
  });
}

/** Each drive's reads over time, in the trial with the median time. */
function timelineChart({ trials, ceilings }: Arm): Html[] {
  const ranked = [...trials].sort((a, b) => a.process_seconds - b.process_seconds);
  const { timeline, prefill } = ranked[Math.floor(ranked.length / 2)];
  const width = timeline.bin_seconds;
  const drives = timeline.bytes
    .map((bins, at) => ({ bins, name: `Drive ${at + 1}`, ceiling: (ceilings.drives.at(at) ?? NaN) / 1e6 }))
    .filter(({ bins }) => bins.some((bytes) => bytes > 0));
  if (drives.length === 0) return [];
  const bars = drives.flatMap(({ bins, name }) =>
    bins.map((bytes, bin) => ({ name, from: bin * width, to: (bin + 1) * width, rate: bytes / width / 1e6 })),
  );
  const options = {
    height: 80 + 80 * drives.length,
    marginLeft: 56,
    fy: { domain: drives.map(({ name }) => name), axis: null, padding: 0.2 },
    x: { label: 'Seconds since the prefill began' },
    y: { label: 'MB/s', ticks: 3, grid: true },
    marks: [
      Plot.rectY(bars, {
        fy: 'name',
        x1: 'from',
        x2: 'to',
        y1: 0,
        y2: 'rate',
        fill: 'name',
        shapeRendering: 'crispEdges',
      }),
      Plot.ruleY(drives, { fy: 'name', y: 'ceiling', strokeDasharray: '4 3' }),
      Plot.ruleX([prefill.seconds]),
    ],
  };
  return [
    paragraph('Reads over time. A dashed line is the drive’s ceiling, and the upright line is the first token.'),
    chart(
      'Each drive’s rate of reading over time.',
      options,
      drives.map(({ name }) => name),
    ),
  ];
}

function details({ name, run }: NamedRun): Html[] {
  return [
    heading(`Details of ${name}`),
    ...runLines(run).map(paragraph),
    table(FIGURE_COLUMNS, figureRows(run)),
    ...run.arms.flatMap((arm) => [
      heading(`${name}: ${arm.name}`),
      table(
        ['Settings'],
        armLines(arm, run).map((line) => [line]),
      ),
      ...timelineChart(arm),
    ]),
  ];
}

export function reportPage(runs: readonly NamedRun[]): string {
  return page('deltafin benchmark', [
    ...overview(runs),
    paragraph('A floor is the least time that the bytes could have taken, at the rates measured in the same run.'),
    ...charts(runs),
    ...runs.flatMap(details),
  ]);
}
