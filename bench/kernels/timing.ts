// Times calls on a backend by the host's clock, queueing many together so that waiting for the device costs little.
import type { Backend } from '../../gpu-worker/backend/backend.js';
import { drain } from '../../gpu-worker/backend/device.js';
import { spreadOf, type Spread } from '../harness/spread.js';

const SAMPLES = 7;
const SAMPLE_SECONDS = 0.01;
const MAX_CALLS = 400;

function secondsPerCall(backend: Backend, calls: readonly (() => void)[]): number {
  drain(backend);
  const start = performance.now();
  for (const call of calls) call();
  drain(backend);
  return (performance.now() - start) / 1000 / calls.length;
}

/** Seconds a call. `prepare` makes each call before the clock starts. */
export function timeCalls(backend: Backend, prepare: () => () => void): Spread {
  const sample = (count: number) => secondsPerCall(backend, Array.from({ length: count }, prepare));
  sample(1); // Loads the kernel.
  const count = Math.min(MAX_CALLS, Math.ceil(SAMPLE_SECONDS / sample(1)));
  return spreadOf(Array.from({ length: SAMPLES }, () => sample(count)));
}
