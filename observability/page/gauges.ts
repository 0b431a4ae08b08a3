// Draws the figures, the speed chart, the drives and the prefill from a run of snapshots.
import { formatBytes, formatRate, sum } from '../../support/units.js';
import type { LiveDrive, LiveSnapshot } from '../live-snapshot.js';
import { find, make, setText } from './dom.js';

export const CHART_SECONDS = 60;
// Rates are averaged over this long, which keeps them steady at a token a second.
const RATE_SECONDS = 5;
const DRIVE_COLOURS = 6;

/** Two snapshots, and what changed between them. */
class Interval {
  constructor(
    readonly first: LiveSnapshot,
    readonly last: LiveSnapshot,
  ) {}

  static endingAt(history: readonly LiveSnapshot[], last: LiveSnapshot): Interval {
    return new Interval(history.find(({ time }) => time >= last.time - RATE_SECONDS) ?? last, last);
  }

  change(total: (snapshot: LiveSnapshot) => number): number {
    return total(this.last) - total(this.first);
  }

  rate(total: (snapshot: LiveSnapshot) => number): number {
    return this.change(total) / (this.change(({ time }) => time) || Infinity);
  }
}

const percent = (part: number, whole: number): string => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : '–');
const shortNumber = (value: number): string => value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);
const tokenRate = (interval: Interval): number => interval.rate(({ generatedTokens }) => generatedTokens);
const driveColour = (index: number): string => `drive-${index % DRIVE_COLOURS}`;

function bar(className: string, share: number): HTMLElement {
  const fill = make('div', `fill ${className}`);
  fill.style.width = `${Math.min(100, 100 * share)}%`;
  return fill;
}

function drawFigures(interval: Interval): void {
  const now = interval.last;
  setText('#model', now.model);
  setText('#description', now.description);
  setText('#speed', shortNumber(tokenRate(interval)));
  setText('#generated', `${now.generatedTokens.toLocaleString('en')} generated`);
  setText('#reading', formatRate(interval.rate(({ drives }) => sum(drives.map(({ bytes }) => bytes)))));
  setText('#requests', `${now.running} + ${now.waiting}`);
  setText('#cache', percent(now.cacheHits, now.cacheHits + now.cacheMisses));
  setText('#drafts', percent(now.draftsAccepted, now.draftsProposed));
  setText('#memory', formatBytes(now.residentBytes));
}

function drawChart(history: readonly LiveSnapshot[], now: LiveSnapshot): void {
  const rates = history.map((snapshot) => tokenRate(Interval.endingAt(history, snapshot)));
  const top = 1.1 * Math.max(...rates, 0.01);
  const xs = history.map(({ time }) => 100 - (100 * (now.time - time)) / CHART_SECONDS);
  const points = rates.map((rate, index) => `${xs[index]},${100 - (100 * rate) / top}`).join(' ');
  find('#speed-line', SVGElement).setAttribute('points', points);
  find('#speed-area', SVGElement).setAttribute('points', `${xs[0]},100 ${points} 100,100`);
}

function drawPrefill({ prefill, running }: LiveSnapshot): void {
  const state = running > 0 ? 'Done; generating' : 'Idle';
  setText(
    '#prefill',
    prefill ? `${percent(prefill.fraction, 1)} of ${prefill.tokens.toLocaleString('en')} tokens` : state,
  );
  find('#prefill-bar', HTMLProgressElement).value = prefill?.fraction ?? 0;
}

function driveRow(drive: LiveDrive, index: number, interval: Interval): HTMLElement {
  const rate = interval.rate(({ drives }) => drives[index].bytes);
  const ceiling = drive.ceiling > 0 ? ` of ${formatRate(drive.ceiling)}` : ', ceiling unknown';
  const name = make('span', 'name', drive.name);
  name.title = drive.name;
  const heading = make('div', 'row', make('i', `dot ${driveColour(index)}`), name);
  if (drive.errors > 0) heading.append(make('span', 'badge', `${drive.errors} errors`));
  if (!drive.healthy) heading.append(make('span', 'badge', 'out of service'));
  heading.append(make('span', 'amount', make('b', '', formatRate(rate)), ceiling));
  return make('li', '', heading, make('div', 'track', bar(driveColour(index), rate / (drive.ceiling || Infinity))));
}

/** Shows which drive finishes a layer's reads last: over the recent layers, or over all of them when idle. */
function drawBarrier(interval: Interval): void {
  const isRecent = interval.change(({ layers }) => layers) > 0;
  const amount = (total: (snapshot: LiveSnapshot) => number): number =>
    isRecent ? interval.change(total) : total(interval.last);
  const counts = interval.last.drives.map((_, index) => amount(({ drives }) => drives[index].finishedLast));
  const whole = sum(counts);
  const shares = counts.map((count, index) => {
    const share = bar(driveColour(index), count / (whole || Infinity));
    if (count > 0.08 * whole) share.append(percent(count, whole));
    return share;
  });
  find('#barrier-bar', HTMLElement).replaceChildren(...shares);

  const slowest = interval.last.drives[counts.indexOf(Math.max(...counts))];
  const layers = amount((snapshot) => snapshot.layers);
  const perLayer = (seconds: number): string => `${shortNumber((1000 * seconds) / layers)} ms`;
  const wait = perLayer(amount(({ barrierSeconds }) => barrierSeconds));
  const layer = perLayer(amount(({ layerSeconds }) => layerSeconds));
  setText('#barrier-time', whole > 0 ? `${wait} of a ${layer} layer` : '');
  setText('#barrier', whole > 0 ? `${slowest.name} finishes last most often.` : 'No layer has waited for a drive.');
}

export function drawGauges(history: readonly LiveSnapshot[]): void {
  const now = history[history.length - 1];
  const interval = Interval.endingAt(history, now);
  drawFigures(interval);
  drawChart(history, now);
  drawPrefill(now);
  find('#drives', HTMLElement).replaceChildren(...now.drives.map((drive, index) => driveRow(drive, index, interval)));
  drawBarrier(interval);
}
