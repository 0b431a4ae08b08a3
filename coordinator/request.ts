// Checks a generation request before any work is done for it.
import { UserError } from '../support/errors.js';
import type { GenerationRequest } from './types.js';

export function checkPrompt(ids: readonly number[], vocabulary: number, context: number): void {
  if (ids.length === 0) throw new UserError('the prompt is empty');
  if (ids.length >= context) {
    throw new UserError(
      `the prompt has ${ids.length} tokens, which leaves no room in the context of ${context}; raise --context`,
    );
  }
  const at = ids.findIndex((id) => !Number.isInteger(id) || id < 0 || id >= vocabulary);
  if (at >= 0)
    throw new UserError(`token id ${ids[at]} is out of range: this model’s ids run from 0 to ${vocabulary - 1}`);
}

export function checkNumber(name: string, value: number | undefined, least: number, most: number, whole = false): void {
  if (value === undefined) return;
  if ((whole ? Number.isSafeInteger(value) : Number.isFinite(value)) && value >= least && value <= most) return;
  const range = most === Infinity ? `of ${least} or more` : `from ${least} to ${most}`;
  throw new UserError(`${name} must be a ${whole ? 'whole ' : ''}number ${range}, not ${value}`);
}

export function checkRequest(request: GenerationRequest, vocabulary: number, context: number): void {
  checkPrompt(request.promptIds, vocabulary, context);
  checkNumber('maxNew', request.maxNew, 1, Infinity, true);
  checkNumber('logprobs', request.logprobs, 0, vocabulary, true);
  checkNumber('temperature', request.temperature, 0, Infinity);
  checkNumber('topP', request.topP, 0, 1);
  checkNumber('seed', request.seed, Number.MIN_SAFE_INTEGER, Infinity, true);
}
