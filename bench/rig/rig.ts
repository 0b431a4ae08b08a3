// What the rig's scenarios are written against, and the helpers that they share.
import type { DraftSetup } from '../../coordinator/drafting/index.js';
import type { EngineInfo, EngineOptions } from '../../coordinator/types.js';
import { randomNumbers } from '../../placement/simulator/workload.js';
import type { LoadedEngine, TrialResult } from '../harness/phases.js';
import type { Guesser } from './guesses.js';
import type { DriveMode, RigModel } from './model.js';
import { replay, type RouteRows } from './routes.js';

export interface EngineSetting {
  readonly options: EngineOptions;
  readonly drives?: DriveMode;
  /** Overrides the user's `--pack-experts`. */
  readonly packsExperts?: boolean;
  readonly drafters?: DraftSetup;
}

/** Runs `time` on the open engine, and saves the result as an arm. */
export type Measure = (name: string, time: (loaded: LoadedEngine) => Promise<TrialResult>) => Promise<void>;

/** What a scenario runs on. */
export interface Rig {
  readonly model: RigModel;
  readonly options: EngineOptions;
  /** A router trace of the full model. */
  readonly trace: string | undefined;
  /** Files that say how often the full model uses each expert. */
  readonly usage: readonly string[];
  /** Caps each count of tokens, for a quick look. */
  readonly maxTokens: number;
  readonly signal: AbortSignal | undefined;
  /** Starts an engine with these options over the user's, and closes it after `use`. */
  withEngine(setting: EngineSetting, use: (measure: Measure, info: EngineInfo) => Promise<void>): Promise<void>;
}

export function prompt({ model }: Rig, length: number): number[] {
  const random = randomNumbers(length);
  return Array.from({ length }, () => Math.floor(random() * model.config.vocabulary));
}

export function useRoutes({ model }: Rig, rows: RouteRows, guesser?: Guesser): void {
  model.onRoutes = replay(rows, model.geometry, guesser);
}
