// The library: open a model, iterate over generated tokens, abort with a signal, close.
import { openEngine } from './setup/open/engine.js';
import { chatPrompt, idPrompt, textPrompt, type Prompt } from './coordinator/prompt.js';
import { streamReply } from './coordinator/reply.js';
import type { EngineOptions, Sampling, TokenLogprobs } from './coordinator/types.js';
import { UserError } from './support/errors.js';
import { Tokenizer } from './model/tokenizer.js';

export type ModelOptions = EngineOptions;

/** A message as in OpenAI's chat API. */
export interface ChatMessage {
  readonly role: string;
  readonly content?: string | readonly object[] | null;
  readonly [field: string]: unknown;
}

/** Give one of `prompt` and `messages`. */
export interface GenerateOptions extends Sampling {
  /** Text or token ids to continue. */
  readonly prompt?: string | readonly number[];
  readonly messages?: readonly ChatMessage[];
  /** With `messages`: tools as in OpenAI's chat API. */
  readonly tools?: readonly object[];
  readonly reasoningEffort?: 'none' | 'low' | 'high' | 'max';
  readonly maxNew?: number;
  /** How many of the likeliest tokens to report at each step. */
  readonly logprobs?: number;
  readonly signal?: AbortSignal;
}

export interface Token {
  readonly id: number;
  /** What this token adds to the answer, and to the thinking. A character that spans tokens comes with its last. */
  readonly text: string;
  readonly reasoning: string;
  /** The calls that this token completes. */
  readonly toolCalls: readonly { readonly id: string; readonly name: string; readonly arguments: string }[];
  readonly logprobs?: TokenLogprobs;
  /** Set on the last token. */
  readonly finishReason?: 'stop' | 'length' | 'tool_calls';
}

export interface Model {
  /** Positions per generation, prompt and answer together. */
  readonly context: number;
  /** Leaving the loop, or aborting the signal, stops the work within a layer. An abort throws the signal's reason. */
  generate(options: GenerateOptions): AsyncIterable<Token>;
  /** An open model keeps the process alive. */
  close(): Promise<void>;
}

function promptOf(tokenizer: Tokenizer, { prompt, messages, tools, reasoningEffort }: GenerateOptions): Prompt {
  if ((prompt === undefined) === (messages === undefined)) throw new UserError('give one of prompt and messages');
  if (prompt === undefined) return chatPrompt(tokenizer, { messages, tools, reasoning_effort: reasoningEffort });
  return typeof prompt === 'string' ? textPrompt(tokenizer, prompt) : idPrompt(prompt);
}

export async function openModel(options: ModelOptions = {}): Promise<Model> {
  const engine = await openEngine(options);
  let tokenizer: Tokenizer | undefined;
  return {
    context: engine.info.context,
    async *generate(request) {
      tokenizer ??= Tokenizer.open(engine.info.modelRoot);
      const { ids, boundaries, reply } = promptOf(tokenizer, request);
      const { maxNew, logprobs, temperature, topP, seed, signal } = request;
      const generation = engine.generate({
        promptIds: ids,
        boundaries,
        maxNew,
        logprobs,
        temperature,
        topP,
        seed,
        signal,
      });
      for await (const { token, content, reasoning, toolCalls, finishReason } of streamReply(
        generation,
        tokenizer,
        reply,
      )) {
        const calls = toolCalls.map(({ id, name, arguments: args }) => ({ id, name, arguments: args }));
        yield { id: token.id, text: content, reasoning, toolCalls: calls, logprobs: token.logprobs, finishReason };
      }
    },
    close: () => engine.close(),
  };
}
