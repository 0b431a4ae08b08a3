// The child process that measures the device for `doctor --report`. It sends each result as soon as it has it, most
// useful first, since it is stopped when the report's time is up.
import { setTimeout as sleep } from 'node:timers/promises';
import { Stream, type Backend } from '../../gpu-worker/backend/backend.js';
import { drain, openBackend } from '../../gpu-worker/backend/device.js';
import type { ProbeTarget } from '../../gpu-worker/backend/probe/probe.js';
import { tellParent } from '../../gpu-worker/backend/probe/watched-child.js';
import { conformanceCases } from '../../gpu-worker/conformance/suite.js';
import { messageOf } from '../../support/errors.js';
import { DECODE_CASES, LONG_CASES, type KernelCase } from '../kernels/cases.js';
import { createKernelData, type KernelData } from '../kernels/data.js';
import { copyBandwidth, timeKernel } from '../kernels/kernels.js';
import type { DevicePiece } from './device.js';
import { checkLongLaunch, LONG_LAUNCHES } from './long-launches.js';

/** Enough for every case that the report runs. With the experts, the data fits the GPU of an 8 GB Mac. */
const POOL_BYTES = 2 ** 29;
const MAX_TIMED_FLOPS = 0.1e12;
const IDLE_MS = 3000;

function step(doing: string, measure: () => DevicePiece): void {
  tellParent({ doing });
  tellParent({ piece: measure() });
}

function timeKernels(backend: Backend, data: KernelData, cases: readonly KernelCase[]): void {
  for (const kernel of cases.filter(({ needs }) => !needs || backend.info()[needs]))
    step(`timing "${kernel.name}"`, () => ({ kernel: timeKernel(backend, data, kernel) }));
}

/** A system that unwires an idle GPU's memory shows as a slow first copy after a pause. */
async function timeWaking(backend: Backend, { inputs, outputs }: KernelData): Promise<void> {
  const copySeconds = (): number => {
    const start = performance.now();
    backend.copyBytes(Stream.compute, outputs.buffer, 0, inputs.buffer, 0, inputs.bytes);
    drain(backend);
    return (performance.now() - start) / 1000;
  };
  await sleep(IDLE_MS);
  step('copying after a pause', () => ({ waking: { first_seconds: copySeconds(), next_seconds: copySeconds() } }));
}

/** The probe has run the levels below. */
function runFullConformance(backend: Backend): void {
  for (const entry of conformanceCases('full').filter(({ level }) => level === 'full')) {
    step(`running "${entry.name}"`, () => {
      try {
        entry.run(backend);
        return { conformance: { name: entry.name } };
      } catch (error) {
        return { conformance: { name: entry.name, failure: messageOf(error) } };
      }
    });
  }
}

const { name, ...options } = JSON.parse(process.argv[2]) as ProbeTarget;
tellParent({ doing: 'opening the device' });
const backend = openBackend({ name, options: { threads: 0, ...options } });
const data = createKernelData(backend, POOL_BYTES);
step('measuring the memory bandwidth', () => ({ bandwidth: copyBandwidth(backend, data) }));
timeKernels(backend, data, DECODE_CASES);
// The rest would take a CPU many minutes, and looks for faults that only GPUs have.
if (name !== 'cpu') {
  for (const launch of LONG_LAUNCHES) {
    step(`running "${launch.name}"`, () => ({ longLaunch: checkLongLaunch(backend, data, launch) }));
  }
  await timeWaking(backend, data);
  timeKernels(
    backend,
    data,
    LONG_CASES.filter(({ flops = Infinity }) => flops <= MAX_TIMED_FLOPS),
  );
  data.free();
  runFullConformance(backend);
}
tellParent({ done: true });
