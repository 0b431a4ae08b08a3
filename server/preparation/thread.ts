// The entry point of a preparation thread, which runs one job on a request's bytes and gives its result or a refusal.
import type { MessagePort } from 'node:worker_threads';
import { ChatRequestError } from '../../model/chat/index.js';
import { GrammarRefusal } from '../../model/grammar/index.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { ApiError, type Refusal } from '../api-error.js';
import { parseJsonBody } from '../json-body.js';
import { JOBS, type Job } from './jobs.js';
import type { RequestRules } from './prepared-request.js';
import { recallThrough, TooMuchRecalled } from './recall.js';

export interface PreparationTask {
  readonly job: Job;
  readonly chunks: readonly Uint8Array<ArrayBuffer>[];
  readonly rules: RequestRules;
  /** The port on which the main thread serves its memories. */
  readonly memories: MessagePort;
  /** Whether this thread may spend time on a grammar. */
  readonly mayBeSlow: boolean;
}

/** A task that proves too heavy for its thread hands its bytes back, to be run on another. */
export type Preparation =
  { readonly result: unknown } | { readonly refusal: Refusal } | { readonly tooHeavy: PreparationTask['chunks'] };

class TooSlow extends Error {}

let tokenizer: Tokenizer | undefined;

/** An error thrown across threads would lose its fields, so refusals are returned. */
function refusalOf(error: unknown): Refusal {
  if (error instanceof ApiError) return error.refusal;
  if (!(error instanceof ChatRequestError || error instanceof GrammarRefusal)) throw error;
  const code = error instanceof GrammarRefusal ? 'invalid_json_schema' : 'invalid_value';
  return { status: 400, message: error.message, param: error.param ?? undefined, code };
}

export default async function prepare(task: PreparationTask): Promise<Preparation> {
  const { job, chunks, rules, memories, mayBeSlow } = task;
  function beforeSlowStep(): void {
    if (!mayBeSlow) throw new TooSlow();
  }
  try {
    tokenizer ??= Tokenizer.open(rules.modelRoot);
    const context = { rules, tokenizer, recall: recallThrough(memories), beforeSlowStep };
    return { result: await JOBS[job](parseJsonBody(Buffer.concat(chunks)), context) };
  } catch (error) {
    if (error instanceof TooSlow || error instanceof TooMuchRecalled) return { tooHeavy: chunks };
    return { refusal: refusalOf(error) };
  }
}
