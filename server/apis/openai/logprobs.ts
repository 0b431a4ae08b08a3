// Spells tokens' log-probabilities as OpenAI's APIs do.
import { isUtf8 } from 'node:buffer';
import type { ReplyItem } from '../../../coordinator/reply.js';
import type { Tokenizer } from '../../../model/tokenizer.js';

/** JSON has no infinity, and this is OpenAI's stand-in for it. */
export const LOWEST_LOGPROB = -9999;

interface Score {
  token: string;
  bytes: number[];
  logprob: number;
}

export interface ScoredToken extends Score {
  top_logprobs: Score[];
}

/** A token that is only part of a character is spelled by its bytes, as OpenAI does. */
export function spellToken(tokenizer: Tokenizer, id: number): Omit<Score, 'logprob'> {
  const buffer = Buffer.from(tokenizer.tokenBytes(id));
  const token = isUtf8(buffer) ? buffer.toString() : `bytes:${buffer.toString('hex').replace(/../g, '\\x$&')}`;
  return { token, bytes: [...buffer] };
}

const score = (tokenizer: Tokenizer, id: number, logprob: number): Score => ({
  ...spellToken(tokenizer, id),
  logprob: Math.max(logprob, LOWEST_LOGPROB),
});

export function scoredTokens(tokenizer: Tokenizer, items: readonly ReplyItem[]): ScoredToken[] {
  return items.flatMap(({ token: { id, logprobs } }) => {
    if (!logprobs) return [];
    const likeliest = logprobs.topIds.map((topId, rank) => score(tokenizer, topId, logprobs.topLogprobs[rank]));
    return { ...score(tokenizer, id, logprobs.logprob), top_logprobs: likeliest };
  });
}
