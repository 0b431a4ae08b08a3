// Checks one kernel set of a backend against known answers, in a child process.
import type { DeviceReport } from '../../thread.js';
import type { BackendName } from '../backend.js';
import { runWatched } from './watched-child.js';

export interface ProbeTarget {
  readonly name: BackendName;
  readonly ordinal: number;
  /** The CPU's instruction set or a GPU's kernel set. Empty takes the fastest. */
  readonly instructionSet: string;
}

export interface ProbedDevice extends DeviceReport {
  /** A discrete GPU's memory, or Metal's recommended working set. 0 for the CPU. */
  readonly totalBytes: number;
}

export type ProbeResult =
  | { readonly verdict: 'passed'; readonly device: ProbedDevice; readonly cases: number }
  /** `absent` is a machine with no such device. `details` has one line per fault, for a report. */
  | { readonly verdict: 'absent' | 'failed'; readonly reason: string; readonly details: readonly string[] };

/** The child lists the machine's cards first, so that they are known even if this one crashes it. */
export type ProbePiece = ProbeResult | { readonly gpuCount: number };

/** The time allowed for each step of a probe. Opening the device may compile every kernel. */
const STEP_TIMEOUT_SECONDS = 120;

/** A GPU's kernel sets, in the order to try them. Metal's plain kernels are slower, with the same results. */
export const gpuTargets = (name: BackendName, ordinal: number): ProbeTarget[] =>
  (name === 'metal' ? ['', 'plain'] : ['']).map((instructionSet) => ({ name, ordinal, instructionSet }));

/** `gpuCount` is 0 for a backend that has no list of cards. */
export async function probeBackend(
  target: ProbeTarget,
  stepSeconds = STEP_TIMEOUT_SECONDS,
): Promise<ProbeResult & { readonly gpuCount: number }> {
  const { pieces, failure } = await runWatched<ProbePiece>('gpu-worker/backend/probe/child.js', target, {
    stepSeconds,
  });
  const gpuCount = pieces.find((piece) => 'gpuCount' in piece)?.gpuCount ?? 0;
  const [result] = pieces.filter((piece) => 'verdict' in piece);
  return { gpuCount, ...(failure ? { verdict: 'failed', reason: failure.reason, details: failure.details } : result) };
}
