// Declares the rules by which a request is prepared, and the plain data that preparing it gives.
import type { ReplyOptions } from '../../coordinator/reply.js';
import type { GenerationRequest, Sampling } from '../../coordinator/types.js';
import type { Effort } from '../../model/chat/conversation.js';
import type { PromptImage } from '../../model/vision/picture.js';

/** The server's flags that stand in for fields which a request leaves out. */
export interface RequestDefaults extends Pick<Sampling, 'temperature' | 'topP'> {
  readonly reasoningEffort?: Effort;
  readonly thinkingBudget?: number;
}

export interface RequestRules {
  readonly modelRoot: string;
  /** The served model's id, then others that it answers to. */
  readonly modelIds: readonly string[];
  readonly vocabulary: number;
  readonly context: number;
  readonly maxTokens: number;
  readonly imageMaxTokens?: number;
  readonly defaults: RequestDefaults;
  readonly restoreReasoning: boolean;
}

export interface PreparedPrompt {
  readonly ids: Uint32Array;
  readonly images?: readonly PromptImage[];
  readonly boundaries?: readonly number[];
  readonly maxNew: number;
  /** It is equal for prompts that must get the same answer, and absent when the answer is left to chance. */
  readonly memoKey?: string;
}

/** What the engine is asked for, whatever the API. Every sample of every prompt is one choice of the answer. */
export interface Work {
  readonly prompts: readonly PreparedPrompt[];
  readonly samples: number;
  readonly generation: Sampling & Pick<GenerationRequest, 'logprobs' | 'grammar' | 'thinkingBudget' | 'predictedIds'>;
  readonly reply: ReplyOptions;
  /** Each choice begins by repeating its prompt. */
  readonly echo?: boolean;
  /** The tokens of the text that the answer is expected to repeat. */
  readonly prediction?: Uint32Array;
  /** With --restore-reasoning, it names the messages that are being answered. */
  readonly historyKey?: string;
}

export interface PreparedRequest<Wire> {
  readonly work: Work;
  readonly stream: boolean;
  /** What the request's API needs in order to spell the answer. */
  readonly wire: Wire;
}
