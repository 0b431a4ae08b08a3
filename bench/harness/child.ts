// The process in which one measurement runs. It takes the measurement as JSON on stdin, and answers as JSON on stdout.
import { json } from 'node:stream/consumers';
import { messageOf } from '../../support/errors.js';
import type { CeilingsOrder } from './ceilings.js';
import type { TrialResult } from './phases.js';
import type { Ceilings } from './record.js';
import type { TrialOrder } from './trial.js';

export type Measurement = { readonly trial: TrialOrder } | { readonly ceilings: CeilingsOrder };
export type ResultOf<Kind extends Measurement> = Kind extends { trial: TrialOrder } ? TrialResult : Ceilings;
export type ChildReply<Result> = { readonly warnings: readonly string[] } & ({ result: Result } | { error: string });

const warnings: string[] = [];

async function work(order: Measurement): Promise<ResultOf<Measurement>> {
  if ('ceilings' in order) return (await import('./ceilings.js')).measureCeilings(order.ceilings);
  return (await import('./trial.js')).runTrial(order.trial, (message) => warnings.push(message));
}

const answer: ChildReply<unknown> = await work((await json(process.stdin)) as Measurement).then(
  (result) => ({ warnings, result }),
  (error: unknown) => ({ warnings, error: messageOf(error) }),
);
process.stdout.write(JSON.stringify(answer));
