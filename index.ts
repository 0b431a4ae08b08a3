// The library: open a model, iterate over generated tokens, score texts, abort with a signal, close.
import { generateAnswers } from './coordinator/answers.js';
import { ENGINE_OPTIONS } from './coordinator/engine-options.js';
import { warnerOf } from './coordinator/engine.js';
import { GENERATE_OPTIONS, readOptions, SCORE_OPTIONS } from './coordinator/library-options.js';
import { enforcedChatPrompt, idPrompt, textPrompt, type Prompt } from './coordinator/prompt.js';
import { documentIds, type Document } from './coordinator/scoring/document-ids.js';
import { scoreDocuments, type Score, type ScoreOptions } from './coordinator/scoring/documents.js';
import type { Engine, EngineOptions, Sampling, TokenLogprobs } from './coordinator/types.js';
import { Tokenizer } from './model/tokenizer.js';
import { ImageReader } from './model/vision/image-reader.js';
import { openEngine } from './setup/open/engine.js';
import { UserError } from './support/errors.js';

export type ModelOptions = EngineOptions;
export type { Document, Score, ScoreOptions };

/** A message as in OpenAI's chat API, with any image as a data URL. A last assistant message with `partial: true` is continued. */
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
  /** With `messages`: these four are as in OpenAI's chat API, and are enforced by masking tokens. */
  readonly tools?: readonly object[];
  readonly toolChoice?: 'auto' | 'none' | 'required' | object;
  readonly parallelToolCalls?: boolean;
  readonly responseFormat?: object;
  readonly reasoningEffort?: 'none' | 'low' | 'high' | 'max';
  /** The thought is closed after this many tokens. */
  readonly thinkingBudget?: number;
  readonly maxNew?: number;
  /** The answer ends before the first of these. */
  readonly stop?: string | readonly string[];
  /** Text that the answer is expected to repeat, such as a file that it edits. It changes only the speed. */
  readonly prediction?: string;
  /** How many answers to generate (default 1). They are yielded one after another. */
  readonly n?: number;
  /** How many of the likeliest tokens to report at each step. */
  readonly logprobs?: number;
  readonly signal?: AbortSignal;
}

export interface Usage {
  readonly promptTokens: number;
  /** Those of the prompt's tokens that a saved state spared. */
  readonly cachedTokens: number;
  /** The tokens of this answer, its thinking and stop token included. */
  readonly completionTokens: number;
}

export interface Token {
  readonly id: number;
  /** Which of the `n` answers it belongs to, from 0. Set only if `n` was given. */
  readonly choice?: number;
  /** What this token adds to the answer, and to the thinking. A character that spans tokens comes with its last. */
  readonly text: string;
  readonly reasoning: string;
  /** The calls that this token completes. */
  readonly toolCalls: readonly { readonly id: string; readonly name: string; readonly arguments: string }[];
  readonly logprobs?: TokenLogprobs;
  /** These two are set on an answer's last token. */
  readonly finishReason?: 'stop' | 'length' | 'tool_calls';
  readonly usage?: Usage;
}

export interface Model {
  /** Positions per generation, prompt and answer together. */
  readonly context: number;
  /** Leaving the loop, or aborting the signal, stops the work within a layer. An abort throws the signal's reason. */
  generate(options: GenerateOptions): AsyncIterable<Token>;
  /** The log-probability of every token of each document. They share passes, so give many at once. */
  score(documents: readonly Document[], options?: ScoreOptions): Promise<Score[]>;
  /** The ids that `score` would take the document as. */
  tokenize(document: Document): number[];
  /** An open model keeps the process alive. */
  close(): Promise<void>;
}

type Warn = (message: string) => void;

async function promptOf(
  tokenizer: Tokenizer,
  images: ImageReader,
  options: GenerateOptions,
  warn: Warn,
): Promise<Prompt> {
  const { prompt, messages, tools, toolChoice, parallelToolCalls, responseFormat, reasoningEffort } = options;
  if (messages !== undefined && prompt === undefined) {
    const choices = { tool_choice: toolChoice, parallel_tool_calls: parallelToolCalls };
    const request = { messages, tools, ...choices, response_format: responseFormat, reasoning_effort: reasoningEffort };
    return enforcedChatPrompt(tokenizer, request, warn, { images });
  }
  if (messages !== undefined || prompt === undefined) throw new UserError('give one of prompt and messages');
  if (toolChoice !== undefined || responseFormat !== undefined)
    throw new UserError('toolChoice and responseFormat need messages, not a prompt');
  return typeof prompt === 'string' ? textPrompt(tokenizer, prompt) : idPrompt(prompt);
}

async function* tokensOf(
  engine: Engine,
  tokenizer: Tokenizer,
  prompt: Prompt,
  options: GenerateOptions,
): AsyncGenerator<Token> {
  const answers = generateAnswers(engine, tokenizer, prompt, { ...options, stop: [options.stop ?? []].flat() });
  let completionTokens = 0;
  for await (const { token, choice, content, reasoning, toolCalls, finishReason } of answers) {
    completionTokens++;
    const usage = {
      promptTokens: prompt.ids.length,
      cachedTokens: answers.stats[choice].cachedTokens,
      completionTokens,
    };
    if (finishReason) completionTokens = 0;
    yield {
      id: token.id,
      ...(options.n !== undefined && { choice }),
      text: content,
      reasoning,
      toolCalls: toolCalls.map(({ id, name, arguments: args }) => ({ id, name, arguments: args })),
      logprobs: token.logprobs,
      finishReason,
      ...(finishReason && { usage }),
    };
  }
}

export async function openModel(given: ModelOptions = {}): Promise<Model> {
  const { options, unknown } = readOptions('openModel', given, ENGINE_OPTIONS);
  const warned = new Set<string>();
  const warnOnce: Warn = (message) => {
    if (!warned.has(message)) warnerOf(options)(message);
    warned.add(message);
  };
  unknown.forEach(warnOnce);
  const engine = await openEngine(options);
  let opened: Tokenizer | undefined;
  const tokenizer = (): Tokenizer => (opened ??= Tokenizer.open(engine.info.modelRoot));
  const images = (): ImageReader => new ImageReader(tokenizer(), engine.info.modelRoot, options.imageMaxTokens);
  return {
    context: engine.info.context,
    async *generate(request) {
      const { options, unknown } = readOptions('generate', request, GENERATE_OPTIONS);
      unknown.forEach(warnOnce);
      yield* tokensOf(engine, tokenizer(), await promptOf(tokenizer(), images(), options, warnOnce), options);
    },
    async score(documents, request = {}) {
      if (!Array.isArray(documents)) throw new UserError('score takes a list of documents');
      const { options, unknown } = readOptions('score', request, SCORE_OPTIONS);
      unknown.forEach(warnOnce);
      const ids = documents.map((document) => documentIds(tokenizer(), document));
      const scores: Score[] = [];
      for await (const score of scoreDocuments(engine, ids, options)) scores.push(score);
      return scores;
    },
    tokenize: (document) => documentIds(tokenizer(), document),
    close: () => engine.close(),
  };
}
