// What a probe runs: the conformance cases, which compare with float64, and for a GPU a comparison with the CPU too.
import { messageOf } from '../../../support/errors.js';
import type { Backend, BackendName } from '../backend.js';
import { conformanceCases } from '../../conformance/suite.js';
import { openBackend } from '../device.js';

/** The difference allowed from the CPU, as a fraction of an output's largest value. */
const TOLERANCE = 1e-4;

function expectLikeCpu(got: Float32Array, wanted: Float32Array): void {
  const largest = wanted.reduce((most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most), 0);
  const at = wanted.findIndex(
    (value, i) => !Object.is(got[i], value) && !(Math.abs(got[i] - value) <= TOLERANCE * largest),
  );
  if (at >= 0) throw new Error(`value ${at} is ${got[at]}, and ${wanted[at]} on the CPU`);
}

export function checkKnownAnswers(
  name: BackendName,
  backend: Backend,
  onCase: (name: string) => void,
): { cases: number; faults: string[] } {
  const isGpu = name !== 'cpu';
  const cpu = isGpu && openBackend({ name: 'cpu', options: { threads: 1, ordinal: 0, instructionSet: '' } });
  const cases = conformanceCases(isGpu ? 'standard' : 'quick');
  const faults = cases.flatMap((entry) => {
    onCase(entry.name);
    try {
      const outputs = entry.run(backend);
      if (cpu && entry.level === 'quick') entry.run(cpu).forEach((wanted, i) => expectLikeCpu(outputs[i], wanted));
      return [];
    } catch (error) {
      return [`${entry.name}: ${messageOf(error)}`];
    }
  });
  return { cases: cases.length, faults };
}
