// A run in words and table cells, for the terminal and the report. No path, address, command or prompt appears in them.
import { markdownTable, percent, threeDigits } from '../../support/text-table.js';
import { formatBytes, formatRate, sum } from '../../support/units.js';
import { spreadOf } from './spread.js';
import { formatRange, formatSeconds } from './text.js';
import { figuresOf, type Figure, type FigureName } from './figures.js';
import { idDifference } from './oracle.js';
import type { Arm, BenchRun } from './record.js';

export const FIGURE_TITLES: Readonly<Record<FigureName, string>> = {
  load: 'load',
  prefill: 'prefill',
  decode: 'decode, per token',
  first_token: 'start to first token',
  process: 'start to exit',
};

export const FIGURE_COLUMNS = ['Arm', 'Figure', 'Median', 'Range', 'Tokens/s', 'Floor', 'Of floor'];

const PRIVATE_FLAGS = ['model-root', 'placement', 'drive', 'draft-model', 'router-trace'];

const RIG_NOTICE =
  'synthetic weights at K3’s shapes, and emulated drives that move no expert’s bytes unless an arm says ' +
  'so. One run of each arm. These are not measurements of Kimi K3.';

const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

function floorCells({ seconds, floor_seconds: floor, floors }: Figure): string[] {
  if (!floor) return ['', ''];
  const limit = Object.entries(floors ?? {}).find(([, part]) => part === floor)?.[0];
  const share = (100 * floor) / seconds.median;
  return [`${formatSeconds(floor)}${limit ? ` (${limit})` : ''}`, `${share.toFixed(share < 10 ? 1 : 0)}%`];
}

export function figureRows(run: BenchRun): string[][] {
  return figuresOf(run).map((row) => {
    const { of, figure, seconds, simulated } = row;
    const tokens =
      figure === 'prefill' ? run.arms.find(({ name }) => name === of)?.trials[0].prefill.tokens : undefined;
    const speed = figure === 'decode' || tokens ? threeDigits((tokens ?? 1) / seconds.median) : '';
    const title = simulated ? 'decode, per simulated token' : FIGURE_TITLES[figure];
    return [of, title, formatSeconds(seconds.median), formatRange(seconds), speed, ...floorCells(row)];
  });
}

export function runLines({
  deltafin,
  started_at: startedAt,
  host,
  rig,
  machine = 'reference',
  checked,
  arms,
  failure,
}: BenchRun): string[] {
  const check = checked ? 'every answer was the expected one' : 'no expected answer was given';
  const method = rig
    ? `The rig, as the ${machine} machine: ${RIG_NOTICE}`
    : `${counted(arms[0].trials.length, 'cold run')} of each arm, interleaved; ${check}.`;
  return [
    `deltafin ${deltafin}, ${startedAt.slice(0, 10)}: ${host.cpu}, ${counted(host.cores, 'core')}, ` +
      `${formatBytes(host.ram_bytes)} of RAM, ${host.system}, Node ${host.node}`,
    failure === undefined ? method : 'THIS RUN FAILED OR WAS STOPPED, so its figures are incomplete or wrong.',
  ];
}

export function modelName({ model }: Arm, { rig }: BenchRun): string {
  if (model.miniature) return 'k3-mini, a miniature stand-in for Kimi K3';
  const shape = `${model.layers} layers of ${model.experts} experts`;
  if (rig) return `synthetic weights, ${shape}`;
  return `${model.name ?? shape}, id ${model.identity.slice(0, 12)}`;
}

function modelLine(arm: Arm, run: BenchRun): string {
  const [{ ids }] = arm.trials;
  const [first] = run.arms;
  const differs =
    !run.rig && idDifference(ids, first.trials[0].ids) ? `, which differ from those of ${first.name}` : '';
  return `${modelName(arm, run)}; ${counted(arm.prompt_ids.length, 'prompt token')} and ${ids.length} new${differs}`;
}

export function flagWords({ flags }: Arm): string {
  const words = Object.entries(flags).flatMap(([name, values]) =>
    [values].flat().map((value) => `--${name} ${PRIVATE_FLAGS.includes(name) ? '…' : value}`),
  );
  return words.join(' ') || 'default settings';
}

const flagsLine = (arm: Arm): string => `${flagWords(arm)}; monitoring ${arm.monitoring ? 'on' : 'off'}`;

function ceilingsLine({ ceilings, drives }: Arm, { rig }: BenchRun): string {
  const { drives: rates, spine_drive: spine, memory, upload } = ceilings;
  const each = rates.flatMap((rate, at) =>
    rate === null ? [] : `${formatRate(rate)}${drives.at(at)?.direct === false ? ' (through the page cache)' : ''}`,
  );
  const link = upload === null ? '' : `, uploads ${formatRate(upload)}`;
  const reads = `${rig ? 'emulated' : 'expert'} drives ${each.join(' + ') || 'unknown'}, spine drive ${formatRate(spine)}`;
  return `measured ceilings: ${reads}, memory ${formatRate(memory)}${link}`;
}

function useLine({ trials }: Arm): string {
  const hits = sum(trials.map(({ decode }) => decode.cache_hits));
  const needed = hits + sum(trials.map(({ decode }) => decode.cache_misses));
  const peak = `peak RAM ${formatBytes(spreadOf(trials.map((trial) => trial.peak_ram_bytes)).max)}`;
  if (needed === 0) return peak;
  const total = (name: 'seconds' | 'barrier_seconds'): number => sum(trials.map(({ decode }) => decode[name] ?? 0));
  const waits = `reads were awaited for ${percent(total('barrier_seconds') / total('seconds'))} of the time`;
  return `${peak}; in decode, ${percent(hits / needed)} of the experts were cached, and ${waits}`;
}

function predictedLines({ predicted }: Arm): string[] {
  if (!predicted) return [];
  const { tokens_per_second: speed, first_token_seconds: seconds } = predicted;
  return [`predicted: ${threeDigits(speed)} tokens/s, and ${formatSeconds(seconds)} to the first token of 512`];
}

export function armLines(arm: Arm, run: BenchRun): string[] {
  return [
    modelLine(arm, run),
    flagsLine(arm),
    ...arm.memory_plan,
    ceilingsLine(arm, run),
    useLine(arm),
    ...predictedLines(arm),
  ];
}

/** Markdown that reads well on a terminal too. */
export function shareableBlock(run: BenchRun): string {
  const arms = run.arms.flatMap((arm) => [`- ${arm.name}`, ...armLines(arm, run).map((line) => `  - ${line}`)]);
  return [...runLines(run), '', markdownTable(FIGURE_COLUMNS, figureRows(run)), '', ...arms].join('\n');
}
