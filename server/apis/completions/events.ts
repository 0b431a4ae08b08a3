// Spells an answer as a text completion, whole or in chunks.
import type { CompletionChoice } from 'openai/resources/completions';
import type { Tokenizer } from '../../../model/tokenizer.js';
import { joined, type Step } from '../../answers/steps.js';
import type { AnswerEvents, AnswerHead } from '../api.js';
import { choiceEvents } from '../openai/choices.js';
import { scoredTokens, spellToken } from '../openai/logprobs.js';
import type { CompletionsWire } from './parse.js';

/** An echoed prompt's first token has null for its scores, which the SDK's type leaves out. */
type Logprobs = {
  [Key in keyof CompletionChoice.Logprobs]-?: (NonNullable<CompletionChoice.Logprobs[Key]>[number] | null)[];
};
type Choice = Pick<CompletionChoice, 'text'> & { logprobs: Logprobs | null };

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

function logprobsOf(tokenizer: Tokenizer, steps: readonly Step[], offsetOf: (step: Step) => number): Logprobs {
  const scored = steps.map((step) => scoredTokens(tokenizer, [step]).at(0));
  return {
    tokens: steps.map(({ token }) => spellToken(tokenizer, token.id).token),
    token_logprobs: scored.map((step) => step?.logprob ?? null),
    top_logprobs: scored.map((step) =>
      step ? Object.fromEntries(step.top_logprobs.map((top) => [top.token, top.logprob])) : null,
    ),
    text_offset: steps.map(offsetOf),
  };
}

export function completionEvents(head: AnswerHead<CompletionsWire>, tokenizer: Tokenizer): AnswerEvents {
  const streamOffsets = Array.from({ length: head.wire.choices }, () => offsetCounter(tokenizer));
  const spell = (steps: readonly Step[], offsetOf: (step: Step) => number): Choice => ({
    text: joined(steps, 'content'),
    logprobs: head.wire.hasLogprobs ? logprobsOf(tokenizer, steps, offsetOf) : null,
  });
  return choiceEvents(head, {
    idPrefix: 'cmpl',
    wholeObject: 'text_completion',
    chunkObject: 'text_completion',
    empty: { text: '', logprobs: null } satisfies Choice,
    chunk: (step) => spell([step], streamOffsets[step.choice]),
    whole: (steps) => spell(steps, offsetCounter(tokenizer)),
  });
}
