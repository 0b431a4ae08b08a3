// The child process of a probe. It loads the cases only once a device has opened, so that finding none is quick.
import { messageOf } from '../../../support/errors.js';
import type { Backend } from '../backend.js';
import { openBackend } from '../device.js';
import type { ProbeMessage, ProbeResult, ProbeTarget } from './probe.js';

const MAX_REASON_LENGTH = 200;

const report = (message: ProbeMessage): void => void process.send?.(message);

async function probe({ name, ordinal, instructionSet }: ProbeTarget): Promise<ProbeResult> {
  let backend: Backend;
  try {
    report({ doing: 'opening the device' });
    backend = openBackend({ name, options: { threads: 0, ordinal, instructionSet } });
  } catch (error) {
    // Many machines have CUDA's compiler and no card, but every Mac that builds Metal has a GPU.
    const verdict = name === 'cuda' ? 'absent' : 'failed';
    const [first, ...rest] = messageOf(error).trim().split('\n');
    const reason = first.slice(0, MAX_REASON_LENGTH);
    return { verdict, reason, details: reason === first ? rest : [first, ...rest] };
  }
  const device = { ...backend.info(), freeBytes: backend.memory().free };
  const { checkKnownAnswers } = await import('./known-answers.js');
  const { cases, faults } = checkKnownAnswers(name, backend, (running) => report({ doing: `running "${running}"` }));
  if (faults.length === 0) return { verdict: 'passed', device, cases };
  return {
    verdict: 'failed',
    reason: `${device.description} got ${faults.length} of ${cases} known answers wrong`,
    details: faults,
  };
}

report({ result: await probe(JSON.parse(process.argv[2]) as ProbeTarget) });
