// Declares the seam between the server and a wire format. An API is three functions around the neutral conversation:
// `parse` reads a request, `events` spells an answer, and `error` spells a refusal.
import { randomBytes } from 'node:crypto';
import type { Sampling } from '../../coordinator/types.js';
import type { Conversation } from '../../model/chat/conversation.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { Step } from '../answers/steps.js';
import type { Refusal } from '../api-error.js';
import type { JsonBody } from '../json-body.js';
import type { PreparedRequest, RequestRules } from '../preparation/prepared-request.js';
import type { Recall } from '../preparation/recall.js';

export interface ParseContext {
  readonly rules: RequestRules;
  readonly recall: Recall;
}

/** Texts or lists of token ids to continue, with no chat format. */
export interface TextPrompts {
  readonly prompts: readonly (string | readonly number[])[];
}

export interface ParsedRequest<Wire = unknown, Input = Conversation | TextPrompts> {
  readonly model?: string;
  readonly input: Input;
  /** The request field that holds the input. */
  readonly inputParam: string;
  readonly sampling: Sampling;
  /** How many choices each prompt gets. */
  readonly samples?: number;
  readonly maxTokens?: number;
  readonly thinkingBudget?: number;
  readonly logprobs?: number;
  /** Text that the answer is expected to repeat. It is only drafted from, and changes no token. */
  readonly prediction?: string;
  readonly echo?: boolean;
  readonly stop?: readonly string[];
  readonly stream: boolean;
  /** Plain data that only this API's `events` reads. */
  readonly wire: Wire;
}

/** What is known of an answer before its first token. */
export interface AnswerHead<Wire> {
  /** 48 random hex digits. */
  readonly id: string;
  /** In seconds since 1970. */
  readonly createdAt: number;
  readonly model: string;
  readonly promptTokens: number;
  readonly wire: Wire;
}

/** A server-sent event. Data that is not a string is sent as JSON. */
export interface ServerEvent {
  readonly name?: string;
  readonly data: object | string;
}

/** Spells one answer. It is given every step, whether the answer is streamed or not. */
export interface AnswerEvents {
  start(): ServerEvent[];
  step(step: Step): ServerEvent[];
  fail(refusal: Refusal): ServerEvent[];
  /** An event that changes nothing. Some clients ignore SSE comments, and hang up unless data arrives. */
  keepAlive(): ServerEvent;
  /** The unstreamed response as JSON text, from the steps so far. */
  whole(): string;
}

export interface Api<Wire> {
  /** Runs on a preparation thread. It refuses a request by throwing an ApiError or a ChatRequestError. */
  readonly parse: (body: JsonBody, context: ParseContext) => ParsedRequest<Wire> | Promise<ParsedRequest<Wire>>;
  readonly events: (head: AnswerHead<Wire>, tokenizer: Tokenizer) => AnswerEvents;
  readonly error: (refusal: Refusal) => object;
}

export function answerHead<Wire>({ work, wire }: PreparedRequest<Wire>, model: string): AnswerHead<Wire> {
  const createdAt = Math.floor(Date.now() / 1000);
  return { id: randomBytes(24).toString('hex'), createdAt, model, promptTokens: work.prompts[0].ids.length, wire };
}
