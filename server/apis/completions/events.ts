// Spells an answer as a text completion, whole or in chunks.
import type { CompletionChoice } from 'openai/resources/completions';
import type { Tokenizer } from '../../../model/tokenizer.js';
import { joined, type Step } from '../../answers/steps.js';
import type { AnswerEvents, AnswerHead } from '../api.js';
import { choiceEvents, type ChoicesWire } from '../openai/choices.js';
import { scoredTokens } from '../openai/logprobs.js';

type Choice = Pick<CompletionChoice, 'text' | 'logprobs'>;

/** Returns a function that gives each next token's offset in the text, in characters. */
function offsetCounter(tokenizer: Tokenizer): (step: Step) => number {
  const decoder = tokenizer.streamDecoder();
  let characters = 0;
  return ({ token }) => {
    const offset = characters;
    characters += Array.from(decoder.push(token.id)).length;
    return offset;
  };
}

function spell(tokenizer: Tokenizer, steps: readonly Step[], offsetOf: (step: Step) => number): Choice {
  const scored = scoredTokens(tokenizer, steps);
  const text = joined(steps, 'content');
  if (scored.length === 0) return { text, logprobs: null };
  const logprobs = {
    tokens: scored.map(({ token }) => token),
    token_logprobs: scored.map(({ logprob }) => logprob),
    top_logprobs: scored.map((step) => Object.fromEntries(step.top_logprobs.map((top) => [top.token, top.logprob]))),
    text_offset: steps.map(offsetOf),
  };
  return { text, logprobs };
}

export function completionEvents(head: AnswerHead<ChoicesWire>, tokenizer: Tokenizer): AnswerEvents {
  const streamOffsets = Array.from({ length: head.wire.choices }, () => offsetCounter(tokenizer));
  return choiceEvents(head, {
    idPrefix: 'cmpl',
    wholeObject: 'text_completion',
    chunkObject: 'text_completion',
    empty: { text: '', logprobs: null } satisfies Choice,
    chunk: (step) => spell(tokenizer, [step], streamOffsets[step.choice]),
    whole: (steps) => spell(tokenizer, steps, offsetCounter(tokenizer)),
  });
}
