// Declares the task that goes to a preparation thread, and the prepared request that comes back.
import type { ReplyOptions } from '../../coordinator/reply.js';
import type { Sampling } from '../../coordinator/types.js';
import type { Refusal } from '../api-error.js';

export type Route = 'chat' | 'completion';

export interface RequestRules {
  readonly modelRoot: string;
  /** The served model's id, then others that it answers to. */
  readonly modelIds: readonly string[];
  readonly vocabulary: number;
  readonly context: number;
  readonly maxTokens: number;
}

export interface PreparationTask {
  readonly route: Route;
  readonly chunks: readonly Uint8Array<ArrayBuffer>[];
  readonly rules: RequestRules;
}

export interface PreparedPrompt {
  readonly ids: Uint32Array;
  readonly boundaries?: readonly number[];
}

export interface PreparedRequest {
  readonly prompt: PreparedPrompt;
  readonly generation: Sampling & { readonly maxNew: number; readonly logprobs?: number };
  readonly reply: ReplyOptions;
  readonly stream: boolean;
  readonly includeUsage: boolean;
  /** Equal for requests that must get the same answer; absent for sampled ones. */
  readonly memoKey?: string;
}

export type Preparation = PreparedRequest | { readonly refusal: Refusal };
