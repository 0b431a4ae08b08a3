// The child process of a probe. It loads the cases only once a device has opened, so that finding none is quick.
import { messageOf } from '../../../support/errors.js';
import type { Backend } from '../backend.js';
import { openBackend } from '../device.js';
import { listGpus } from '../gpus.js';
import type { ProbePiece, ProbeResult, ProbeTarget } from './probe.js';
import { tellParent } from './watched-child.js';

const MAX_REASON_LENGTH = 200;

async function probe({ name, ordinal, instructionSet }: ProbeTarget): Promise<ProbeResult> {
  let backend: Backend;
  try {
    tellParent({ doing: 'opening the device' });
    if (name === 'cuda') tellParent<ProbePiece>({ piece: { gpuCount: listGpus().length } });
    backend = openBackend({ name, options: { threads: 0, ordinal, instructionSet } });
  } catch (error) {
    const [first, ...rest] = messageOf(error).trim().split('\n');
    // Many machines have CUDA's compiler and no card. Metal compiles its kernels as it opens, so it may also fail.
    const verdict = name === 'cuda' || first.startsWith('no Metal device') ? 'absent' : 'failed';
    const reason = first.slice(0, MAX_REASON_LENGTH);
    return { verdict, reason, details: reason === first ? rest : [first, ...rest] };
  }
  const device = { ...backend.info(), freeBytes: backend.memory().free, totalBytes: backend.memory().total };
  const { checkKnownAnswers } = await import('./known-answers.js');
  const { cases, faults } = checkKnownAnswers(name, backend, (running) =>
    tellParent({ doing: `running "${running}"` }),
  );
  if (faults.length === 0) return { verdict: 'passed', device, cases };
  return {
    verdict: 'failed',
    reason: `${device.description} got ${faults.length} of ${cases} known answers wrong`,
    details: faults,
  };
}

tellParent({ piece: await probe(JSON.parse(process.argv[2]) as ProbeTarget) });
tellParent({ done: true });
