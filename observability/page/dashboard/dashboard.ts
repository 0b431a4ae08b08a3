// Draws the dashboard from the last minute's snapshots: the verdict, the speed, the drives and the memory plan.
import { formatBytes, formatDuration, formatRate, sum } from '../../../support/units.js';
import { percentOf, type LiveDrive, type LiveSnapshot } from '../../live-snapshot.js';
import { HISTORY_SECONDS, prefillProgress, server } from '../connection.js';
import { find, make, setText } from '../dom.js';

// The drives' rates are averaged over this long.
const RATE_SECONDS = 5;
const COLOURS = 8;
const TIERS = { vram: 'VRAM', ram: 'RAM', disk: 'Disk' };

const shortNumber = (value: number): string => value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);
const colour = (index: number): string => `colour-${index % COLOURS}`;
let drawnPlan = '';

function bar(className: string, share: number): HTMLElement {
  const fill = make('div', className);
  fill.style.width = `${Math.min(100, 100 * share)}%`;
  return fill;
}

function drawVerdict({ verdict, problem, running }: LiveSnapshot): void {
  const isFault = problem !== undefined || verdict.cause === 'drive' || verdict.device !== undefined;
  document.body.classList.toggle('at-fault', isFault);
  setText(
    '#verdict-title',
    running > 0 || isFault || !verdict.evidence ? 'What sets the pace' : 'What set the pace last',
  );
  setText('#verdict', problem === undefined ? verdict.summary : 'No request can succeed.');
  setText('#evidence', problem ?? verdict.evidence);
  setText('#advice', problem === undefined ? verdict.advice : '');
}

function drawSpeed(history: readonly LiveSnapshot[], now: LiveSnapshot): void {
  setText('#speed', now.tokensPerSecond > 0 ? shortNumber(now.tokensPerSecond) : '–');
  setText('#generated', `${now.generatedTokens.toLocaleString('en')} generated`);
  const rates = history.map(({ running, prefill, tokensPerSecond }) => (running > 0 && !prefill ? tokensPerSecond : 0));
  const top = 1.1 * Math.max(...rates, 0.01);
  const xs = history.map(({ time }) => 100 - (100 * (now.time - time)) / HISTORY_SECONDS);
  const points = rates.map((rate, index) => `${xs[index]},${100 - (100 * rate) / top}`).join(' ');
  find('#speed-line', SVGElement).setAttribute('points', points);
  find('#speed-area', SVGElement).setAttribute('points', `${xs[0]},100 ${points} 100,100`);
}

function activity({ running }: LiveSnapshot): string {
  if (server.isStale) return 'Unknown';
  const prefill = prefillProgress();
  if (!prefill) return running > 0 ? 'Generating' : 'Idle';
  const left = prefill.secondsLeft === undefined ? '' : `, ${formatDuration(prefill.secondsLeft)} left`;
  return `Prefill: ${percentOf(prefill.fraction, 1)} of ${prefill.tokens.toLocaleString('en')} tokens${left}`;
}

function drawFigures(now: LiveSnapshot): void {
  const needed = now.cacheHits + now.cacheMisses;
  setText('#model', now.model);
  setText('#description', now.description);
  setText('#activity', activity(now));
  setText('#requests', String(now.running));
  setText('#queued', `${now.waiting} queued`);
  setText('#cache', percentOf(now.cacheHits, needed));
  setText('#cache-detail', now.vramHits > 0 ? `${percentOf(now.vramHits, needed)} in VRAM` : 'of experts');
  setText('#drafts', percentOf(now.draftsAccepted, now.draftsProposed));
  setText('#resident', `${formatBytes(now.residentBytes)} resident`);
}

function driveRow(drive: LiveDrive, rate: number, isAtFault: boolean): HTMLElement {
  const ceiling = drive.ceiling > 0 ? ` of ${formatRate(drive.ceiling)}` : ', ceiling unknown';
  const heading = make('div', 'row', make('span', 'name', drive.name));
  if (drive.errors > 0)
    heading.append(make('span', 'badge', `${drive.errors} ${drive.errors > 1 ? 'errors' : 'error'}`));
  if (!drive.healthy) heading.append(make('span', 'badge', 'out of service'));
  heading.append(make('span', 'amount', make('b', '', formatRate(rate)), ceiling));
  const fill = bar(isAtFault ? 'faulty' : colour(0), rate / (drive.ceiling || Infinity));
  return make('li', '', heading, make('div', 'track', fill));
}

function drawDrives(history: readonly LiveSnapshot[], now: LiveSnapshot): void {
  const first = history.find(({ time }) => time >= now.time - RATE_SECONDS) ?? now;
  const rates = now.drives.map(
    ({ bytes }, at) => (bytes - first.drives[at].bytes) / (now.time - first.time || Infinity),
  );
  setText('#reading', formatRate(sum(rates)));
  const rows = now.drives.map((drive, at) => driveRow(drive, rates[at], at === now.verdict.drive));
  find('#drives', HTMLElement).replaceChildren(...rows);
}

/** The memory plan's rows: one for each tier, and with several devices one for the VRAM of each. */
function pools({ memory, devices }: LiveSnapshot): { name: string; parts: LiveSnapshot['memory'] }[] {
  const partsOf = (tier: string, device?: number): LiveSnapshot['memory'] =>
    memory.filter((part) => part.tier === tier && part.device === device && part.bytes > 0);
  return [
    ...devices.map(({ name, layers }, index) => ({
      name: `VRAM of ${name}, ${layers} ${layers === 1 ? 'layer' : 'layers'}`,
      parts: partsOf('vram', index),
    })),
    ...Object.entries(TIERS).map(([tier, name]) => ({ name, parts: partsOf(tier) })),
  ];
}

function drawMemory(now: LiveSnapshot): void {
  const plan = pools(now);
  if (drawnPlan === JSON.stringify(plan)) return;
  drawnPlan = JSON.stringify(plan);
  const uses = [...new Set(plan.flatMap(({ parts }) => parts.map(({ use }) => use)))];
  const rows = plan.flatMap(({ name, parts }) => {
    if (parts.length === 0) return [];
    const whole = sum(parts.map(({ bytes }) => bytes));
    const bars = parts.map(({ use, bytes }) => bar(colour(uses.indexOf(use)), bytes / whole));
    const legend = parts.map(({ use, bytes }) =>
      make('span', '', make('i', colour(uses.indexOf(use))), `${use.replace('_', ' ')} ${formatBytes(bytes)}`),
    );
    const heading = make('div', 'row', name, make('span', 'amount', make('b', '', formatBytes(whole))));
    return make('li', '', heading, make('div', 'track', ...bars), make('p', 'legend', ...legend));
  });
  find('#memory', HTMLElement).replaceChildren(...rows);
}

export function drawDashboard(): void {
  const { history } = server;
  const now = history.at(-1);
  if (!now) return;
  drawVerdict(now);
  drawSpeed(history, now);
  drawFigures(now);
  drawDrives(history, now);
  drawMemory(now);
}
