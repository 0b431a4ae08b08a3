// Draws a simulation as one HTML page.
import { Plot } from '../../support/report/libraries.bundle.js';
import { chart, heading, page, PALETTE, paragraph, table, type Html } from '../../support/report/page.js';
import { threeDigits } from '../../support/text-table.js';
import { STRATEGIES, STRATEGY_NAMES, type Comparison, type Strategy } from './comparison.js';
import { conditionsOf, driveCells, gainsOf, headlineOf, ladderCells, ladderNote, tailCells } from './report-text.js';

const SERIES = STRATEGIES.map((strategy) => STRATEGY_NAMES[strategy]);
const CURVE_POINTS = 200;
/** The room that a bar needs for its figure to be written above it. */
const LABEL_WIDTH = 40;

function ladderChart({ report }: Comparison): Html {
  const bars = report.ladder.flatMap((rung) =>
    STRATEGIES.map((strategy) => ({
      drives: `${rung.drives} ${rung.drives === 1 ? 'drive' : 'drives'}${rung.fits ? '' : ' *'}`,
      layout: STRATEGY_NAMES[strategy],
      speed: rung[strategy].tokens_per_second,
    })),
  );
  const place = { fx: 'drives', x: 'layout', y: 'speed' };
  return chart(
    'Tokens a second by layout and number of drives. The table below has the figures.',
    (width) => ({
      fx: { domain: bars.map(({ drives }) => drives), label: null, axis: 'bottom', padding: 0.2 },
      x: { domain: SERIES, axis: null },
      y: { label: 'Tokens/s', grid: true, nice: true },
      marginLeft: 56,
      marks: [
        Plot.barY(bars, { ...place, fill: 'layout' }),
        Plot.text(bars.length * LABEL_WIDTH > width ? [] : bars, {
          ...place,
          text: ({ speed }: { speed: number }) => threeDigits(speed),
          dy: -8,
        }),
        Plot.ruleY([0]),
      ],
    }),
    SERIES,
  );
}

function tailChart({ results }: Comparison): Html {
  const points = STRATEGIES.flatMap((strategy) => {
    const { times, floors } = results[strategy];
    const ratios = times.map((time, at) => time / floors[at]).sort((a, b) => a - b);
    return Array.from({ length: CURVE_POINTS + 1 }, (_, at) => ({
      layout: STRATEGY_NAMES[strategy],
      share: (100 * at) / CURVE_POINTS,
      ratio: ratios[Math.round((at / CURVE_POINTS) * (ratios.length - 1))],
    }));
  });
  return chart(
    'Each layer’s time over its floor, by layout. The table below has the percentiles.',
    {
      x: { label: 'Layers, fastest first (%)' },
      y: { label: 'Time ÷ floor', grid: true, nice: true },
      marks: [
        Plot.ruleY([1], { strokeDasharray: '3 3' }),
        Plot.line(points, { x: 'share', y: 'ratio', stroke: 'layout', strokeWidth: 2 }),
      ],
    },
    SERIES,
  );
}

function timelineChart({ report, results }: Comparison, strategy: Strategy): Html {
  const { timeline, floors } = results[strategy];
  const names = report.drives.map((_, drive) => `Drive ${drive + 1}`);
  const reads = timeline.map((read) => ({ start: read.start, end: read.end, drive: names[read.drive] }));
  const longest = Math.max(...STRATEGIES.map((other) => results[other].times.at(-1) ?? 0));
  const fill = PALETTE[STRATEGIES.indexOf(strategy)];
  return chart(`${STRATEGY_NAMES[strategy]}: each drive’s reads in one layer.`, {
    height: 70 + 22 * names.length,
    marginLeft: 64,
    x: { label: 'ms', domain: [0, longest] },
    y: { label: STRATEGY_NAMES[strategy], labelAnchor: 'top', labelArrow: 'none', domain: names },
    marks: [
      Plot.barX(reads, { x1: 'start', x2: 'end', y: 'drive', fill, insetRight: 1 }),
      Plot.ruleX(floors.slice(-1), { strokeDasharray: '3 3' }),
    ],
  });
}

/** `model` is a sentence that names the model, and `prediction` has lines on the speed of the whole machine. */
export function simulationPage(comparison: Comparison, model: string, prediction: readonly string[]): string {
  const { report } = comparison;
  const [driveHead, driveRows] = driveCells(report);
  return page('deltafin placement simulation', [
    paragraph(model),
    paragraph(`${headlineOf(report)} ${conditionsOf(report)}`),
    paragraph(gainsOf(report)),
    table(
      driveHead,
      driveRows.map(([location, ...figures], at) => [`${at + 1}. ${location}`, ...figures]),
    ),
    ...(prediction.length > 0 ? [heading('The whole machine'), ...prediction.map(paragraph)] : []),
    heading('What each drive buys'),
    ladderChart(comparison),
    table(...ladderCells(report)),
    paragraph(ladderNote(report)),
    heading('The tail'),
    paragraph(
      'A layer ends when its slowest read ends. The floor is its bytes over the total rate of all drives, and barrier_ratio is its time over that floor.',
    ),
    tailChart(comparison),
    table(...tailCells(report)),
    heading('One layer, read by read'),
    paragraph('The last simulated layer. Each bar is one read, and the dashed line is the floor.'),
    ...STRATEGIES.map((strategy) => timelineChart(comparison, strategy)),
  ]);
}
