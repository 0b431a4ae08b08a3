// Measures a device in a child process, and gathers what it sent before it ended.
import type { ProbeTarget } from '../../gpu-worker/backend/probe/probe.js';
import { runWatched } from '../../gpu-worker/backend/probe/watched-child.js';
import type { KernelTiming } from '../kernels/kernels.js';
import type { LongLaunchResult } from './long-launches.js';

interface CaseResult {
  readonly name: string;
  readonly failure?: string;
}

/** The times of two large copies, one after the other, when the device has been idle for three seconds. */
interface Waking {
  readonly first_seconds: number;
  readonly next_seconds: number;
}

/** One result from the child. */
export interface DevicePiece {
  readonly bandwidth?: number;
  readonly kernel?: KernelTiming;
  readonly longLaunch?: LongLaunchResult;
  readonly waking?: Waking;
  readonly conformance?: CaseResult;
}

export interface DeviceMeasurements {
  readonly description: string;
  /** Of a large copy, counting bytes read and bytes written. */
  readonly memory_bytes_per_second?: number;
  readonly kernels: readonly KernelTiming[];
  readonly long_launches: readonly LongLaunchResult[];
  readonly after_idle?: Waking;
  /** The conformance cases at K3's real sizes. Doctor's findings cover the smaller ones. */
  readonly full_conformance: readonly CaseResult[];
  /** Why the measurements are incomplete. A slow device that runs out of time is no fault. */
  readonly stopped?: { readonly reason: string; readonly details: readonly string[]; readonly is_fault: boolean };
}

const STEP_SECONDS = 90;

export async function measureDevice(
  target: ProbeTarget,
  description: string,
  totalSeconds: number,
): Promise<DeviceMeasurements> {
  const limits = { stepSeconds: STEP_SECONDS, totalSeconds };
  const { pieces, failure } = await runWatched<DevicePiece>('bench/machine-report/child.js', target, limits);
  return {
    description,
    memory_bytes_per_second: pieces.find(({ bandwidth }) => bandwidth)?.bandwidth,
    kernels: pieces.flatMap(({ kernel }) => kernel ?? []),
    long_launches: pieces.flatMap(({ longLaunch }) => longLaunch ?? []),
    after_idle: pieces.find(({ waking }) => waking)?.waking,
    full_conformance: pieces.flatMap(({ conformance }) => conformance ?? []),
    stopped: failure && { reason: failure.reason, details: failure.details, is_fault: !failure.outOfTime },
  };
}

/** One line for each thing that went wrong on the device. */
export function faultsOf({ long_launches, full_conformance, stopped }: DeviceMeasurements): string[] {
  const failures = [...long_launches, ...full_conformance].flatMap(({ name, failure }) =>
    failure === undefined ? [] : `${name}: ${failure}`,
  );
  return stopped?.is_fault ? [...failures, stopped.reason] : failures;
}
