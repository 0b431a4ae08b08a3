// Checks a generation request before any work is done for it.
import { UserError } from '../support/errors.js';
import { checkNumber, checkType, describeValue } from './checks.js';
import type { GenerationRequest, Sampling } from './types.js';

function checkIds(ids: readonly number[], vocabulary: number): void {
  const at = ids.findIndex((id) => !Number.isInteger(id) || id < 0 || id >= vocabulary);
  if (at >= 0) {
    const id = describeValue(ids[at]);
    throw new UserError(`token id ${id} is out of range: this model’s ids run from 0 to ${vocabulary - 1}`);
  }
}

export function checkPrompt(ids: readonly number[], vocabulary: number, context: number): void {
  if (ids.length === 0) throw new UserError('the prompt is empty');
  if (ids.length >= context) {
    throw new UserError(
      `the prompt has ${ids.length} tokens, which leaves no room in the context of ${context}; raise --context`,
    );
  }
  checkIds(ids, vocabulary);
}

export function checkSampling(sampling: Sampling, vocabulary: number): void {
  checkNumber('temperature', sampling.temperature, 0, Infinity);
  checkNumber('topP', sampling.topP, 0, 1);
  checkNumber('topK', sampling.topK, 0, Infinity, true);
  checkNumber('minP', sampling.minP, 0, 1);
  checkNumber('seed', sampling.seed, Number.MIN_SAFE_INTEGER, Infinity, true);
  checkNumber('presencePenalty', sampling.presencePenalty, -2, 2);
  checkNumber('frequencyPenalty', sampling.frequencyPenalty, -2, 2);
  checkNumber('repetitionPenalty', sampling.repetitionPenalty, 0, Infinity);
  if (sampling.repetitionPenalty === 0) throw new UserError('repetitionPenalty must be above 0; 1 turns it off');
  checkType('logitBias', sampling.logitBias, 'an object');
  for (const [id, bias] of Object.entries(sampling.logitBias ?? {})) {
    if (!/^\d+$/.test(id) || Number(id) >= vocabulary)
      throw new UserError(`the logit bias names ${describeValue(id)}, but token ids run from 0 to ${vocabulary - 1}`);
    checkNumber(`the logit bias of token ${id}`, bias, -100, 100);
  }
}

/** Each of the likeliest tokens of a scored position costs a round on the device. */
const MAX_TOP_SCORES = 100;

export const checkTopScores = (name: string, top: number | undefined, vocabulary: number): void =>
  checkNumber(name, top, 0, Math.min(MAX_TOP_SCORES, vocabulary), true);

function checkDocuments(
  { promptIds, maxNew }: GenerationRequest,
  ends: readonly number[],
  vocabulary: number,
  context: number,
): void {
  if (maxNew !== 0 || ends.at(-1) !== promptIds.length)
    throw new Error('documents must make up the whole prompt, and nothing can be generated after them');
  for (const [index, end] of ends.entries()) checkPrompt(promptIds.slice(ends[index - 1], end), vocabulary, context);
}

export function checkRequest(request: GenerationRequest, vocabulary: number, context: number): void {
  const { promptIds, writtenIds = [], maxNew = Infinity, scoring } = request;
  if (scoring?.documentEnds) checkDocuments(request, scoring.documentEnds, vocabulary, context);
  else checkPrompt(promptIds, vocabulary, context);
  checkTopScores('logprobs', scoring?.top, vocabulary);
  checkNumber('maxNew', request.maxNew, scoring ? 0 : 1, Infinity, true);
  checkNumber('logprobs', request.logprobs, 0, vocabulary, true);
  checkNumber('thinkingBudget', request.thinkingBudget, 0, Infinity, true);
  checkSampling(request, vocabulary);
  checkIds(writtenIds, vocabulary);
  checkIds(request.predictedIds ?? [], vocabulary);
  if (writtenIds.length > 0 && writtenIds.length >= Math.min(maxNew, context - promptIds.length))
    throw new UserError(
      `the ${writtenIds.length} tokens that were written already leave no room; raise maxNew or --context`,
    );
}

/** Whether the same request always gets the same answer: it is greedy, or has a seed. */
export const isRepeatable = ({ temperature = 0, seed }: Sampling): boolean => temperature === 0 || seed !== undefined;
