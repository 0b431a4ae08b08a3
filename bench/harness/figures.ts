// What a run comes to: each figure's median and spread, beside the least time that its bytes could have taken.
import { sum } from '../../support/units.js';
import { spreadOf, type Spread } from './spread.js';
import type { Arm, BenchRun, Ceilings, Peer, Phase, Trial } from './record.js';

export type FigureName = 'load' | 'prefill' | 'decode' | 'first_token' | 'process';
type Floors = Record<'drives' | 'memory' | 'uploads', number>;

export interface Figure {
  /** The name of an arm or a peer. */
  readonly of: string;
  readonly figure: FigureName;
  /** For `decode`, per token. */
  readonly seconds: Spread;
  /** The slowest of `floors`, or for several phases the sum of theirs. A peer's bytes are unknown, so it has none. */
  readonly floor_seconds?: number;
  readonly floors?: Floors;
  /** Set when `decode` is divided by simulated tokens, not real ones. */
  readonly simulated?: true;
}

const median = (values: readonly number[]): number => spreadOf(values).median;

function floorsOf(phase: Phase, ceilings: Ceilings): Floors {
  const { drives, spine_drive: spineDrive, memory, upload } = ceilings;
  const { expert_read_bytes: expertBytes, spine_read_bytes: spineBytes, passes } = phase;
  const expertDrives = sum(drives.map((rate) => rate ?? 0)) || Infinity;
  return {
    // Loading, which has no passes, reads the spine from its own files.
    drives:
      ceilings.spine_on_drives && passes
        ? (expertBytes + spineBytes) / expertDrives
        : Math.max(expertBytes / expertDrives, spineBytes / spineDrive),
    memory: phase.memory_bytes / memory,
    uploads: phase.upload_bytes / (upload ?? Infinity),
  };
}

function phaseFigure({ name, trials, ceilings }: Arm, figure: 'load' | 'prefill' | 'decode'): Figure[] {
  const phases = trials.map((trial) => trial[figure]).filter(({ tokens }) => figure !== 'decode' || tokens > 0);
  if (phases.length === 0) return [];
  const each = (seconds: (phase: Phase) => number): number[] =>
    phases.map((phase) => seconds(phase) / (figure === 'decode' ? (phase.simulated_tokens ?? phase.tokens) : 1));
  const floor = (part: keyof Floors): number => median(each((phase) => floorsOf(phase, ceilings)[part]));
  const floors = { drives: floor('drives'), memory: floor('memory'), uploads: floor('uploads') };
  const seconds = spreadOf(each((phase) => phase.seconds));
  const simulated = phases.some((phase) => phase.simulated_tokens !== undefined) || undefined;
  return [{ of: name, figure, seconds, floor_seconds: Math.max(...Object.values(floors)), floors, simulated }];
}

/** The times that a peer has too. */
function processFigures({ name, trials, ceilings }: Arm): Figure[] {
  const figureOf = (figure: FigureName, seconds: (trial: Trial) => number, phases: (trial: Trial) => Phase[]) => ({
    of: name,
    figure,
    seconds: spreadOf(trials.map(seconds)),
    floor_seconds: median(
      trials.map((trial) => sum(phases(trial).map((phase) => Math.max(...Object.values(floorsOf(phase, ceilings)))))),
    ),
  });
  return [
    figureOf(
      'first_token',
      ({ load, prefill }) => load.seconds + prefill.seconds,
      ({ load, prefill }) => [load, prefill],
    ),
    figureOf(
      'process',
      (trial) => trial.process_seconds,
      ({ load, prefill, decode }) => [load, prefill, decode],
    ),
  ];
}

function peerFigures({ name, trials }: Peer): Figure[] {
  const split = trials.flatMap(({ first_token_seconds: first, process_seconds: all, tokens }) =>
    first === null || tokens < 2 ? [] : { first, perToken: (all - first) / (tokens - 1) },
  );
  const samples: [FigureName, number[]][] = [
    ['decode', split.map(({ perToken }) => perToken)],
    ['first_token', split.map(({ first }) => first)],
    ['process', trials.map((trial) => trial.process_seconds)],
  ];
  // A difference of two times is not positive when the peer's start varies by more than its decode takes.
  return samples.flatMap(([figure, values]) =>
    median(values) > 0 ? { of: name, figure, seconds: spreadOf(values) } : [],
  );
}

export function figuresOf({ arms, peers }: BenchRun): Figure[] {
  return [
    ...arms.flatMap((arm) => [
      ...(['load', 'prefill', 'decode'] as const).flatMap((figure) => phaseFigure(arm, figure)),
      ...(peers.length > 0 ? processFigures(arm) : []),
    ]),
    ...peers.flatMap(peerFigures),
  ];
}
