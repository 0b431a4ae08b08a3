// What callers give the engine and get back.
import type { EventEmitter } from 'node:events';
import type { DeviceChoice } from '../gpu-worker/backend/device-names.js';
import type { TokenLogprobs } from '../gpu-worker/sampling/sample.js';
import type { OutputGrammar } from '../model/grammar/index.js';
import type { PromptImage } from '../model/vision/picture.js';
import type { EngineEvents, EngineStatus } from './status.js';

export type { DeviceChoice };
export type DraftChoice = 'auto' | 'off' | 'ngram' | 'dspark' | 'qwen';

export interface EngineOptions {
  /** Default: `DELTAFIN_ROOT`, else the installed model, else the bundled k3-mini. */
  readonly modelRoot?: string;
  /** One device, or several that divide the layers, such as `cuda:0,cuda:1`. `auto` takes all the GPUs that help. */
  readonly device?: DeviceChoice;
  readonly threads?: number;
  /** An applied plan's file. */
  readonly placement?: string;
  /** Copies of the experts, each `PATH_OR_URL[,rate=…][,limit=…]`. */
  readonly drives?: readonly string[];
  /** `int8` is not weight-exact. */
  readonly spine?: 'bf16' | 'int8';
  /** Packs the spine losslessly. With `auto`, the default, the memory plan decides. */
  readonly packSpine?: 'auto' | 'on' | 'off';
  readonly ramGb?: number;
  /** The most for each device. */
  readonly vramGb?: number;
  /** The memory for cached experts, in VRAM and RAM together; 0 is off. */
  readonly cacheGb?: number;
  readonly prefetch?: boolean;
  /** The most positions of one sequence, prompt and answer together. */
  readonly context?: number;
  /** Shrinks each image to at most this many tokens, which changes the answer. */
  readonly imageMaxTokens?: number;
  readonly draft?: DraftChoice;
  readonly draftModel?: string;
  readonly draftWidth?: number;
  /** Sequences that share a pass (default 1). More wait their turn. */
  readonly parallel?: number;
  /** Plans for many requests at once, not for the speed of one. The memory plan picks how many, up to `parallel`. */
  readonly throughput?: boolean;
  /** Keeps states in memory, so that a prompt resumes from its longest saved prefix. */
  readonly reuseState?: boolean;
  /** Keeps saved states in this folder too. */
  readonly stateDir?: string;
  /** The most that `stateDir` holds (default 20). */
  readonly stateDirGb?: number;
  /** A file to append the routes to, in upstream's format. */
  readonly routerTrace?: string;
  /** Notices and warnings, one line each. Default: stderr. */
  readonly onWarning?: (message: string) => void;
  readonly onLoadProgress?: (loadedBytes: number, totalBytes: number) => void;
  /** Called while the spine is being packed, which happens once for a model. */
  readonly onPackProgress?: (packedBytes: number, totalBytes: number) => void;
}

export interface Sampling {
  /** 0 or absent is greedy. */
  readonly temperature?: number;
  readonly topP?: number;
  /** Draws only from this many of the likeliest tokens. 0 is off. */
  readonly topK?: number;
  /** Draws only from tokens that are at least this likely, as a share of the likeliest. */
  readonly minP?: number;
  readonly seed?: number;
  /** From -2 to 2, subtracted once from the logit of each token that the answer has used. */
  readonly presencePenalty?: number;
  /** From -2 to 2, subtracted for each time that the answer has used it. */
  readonly frequencyPenalty?: number;
  /** Above 1, it weakens the logit of each token in the prompt or the answer by this factor. */
  readonly repetitionPenalty?: number;
  /** From -100 to 100 for each token id, added to its logit. */
  readonly logitBias?: Readonly<Record<number, number>>;
}

/**
 * Sees each generated token in turn. It says whether the reply `ends` with it, and how many of the last tokens are
 * `withheld` because they are, or may turn out to be, part of a stop string.
 */
export type StopWatch = (id: number) => { readonly ends: boolean; readonly withheld: number };

/** Asks for the log-probabilities of the prompt's own tokens. Such a request neither uses nor leaves a saved state. */
export interface ScoringRequest {
  /** How many of the likeliest tokens to report at each position. */
  readonly top: number;
  /** With `maxNew: 0` the prompt may be many documents, each scored as if alone. These are their ends, ascending. */
  readonly documentEnds?: readonly number[];
  /** Called for each document in turn, before any token is yielded. It gets the scores from the second token on. */
  readonly onScores: (scores: TokenLogprobs[]) => void;
}

export interface GenerationRequest extends Sampling {
  readonly promptIds: readonly number[];
  /** The pictures whose embeddings replace those of some `promptIds`, in order. */
  readonly images?: readonly PromptImage[];
  /** Default and limit: the context that the prompt leaves. It may be 0 with `scoring`. */
  readonly maxNew?: number;
  /** How many of the likeliest tokens to report at each step; 0 reports only the chosen one's log-probability. */
  readonly logprobs?: number;
  /** Lengths of the prompt's prefixes that end a message, ascending. A few of them are saved. */
  readonly boundaries?: readonly number[];
  /** Masks the tokens that would break a demanded format or tool choice. */
  readonly grammar?: OutputGrammar;
  /** For a prompt that ends inside `think`: the thought is closed after this many tokens. */
  readonly thinkingBudget?: number;
  /** What an earlier run of this request generated before it was cut off. Only the tokens after these are yielded. */
  readonly writtenIds?: readonly number[];
  /** Text that the answer is expected to repeat, for lookup to draft from. It changes only the speed. */
  readonly predictedIds?: readonly number[];
  /** Lets the engine end at a stop string, and save the state from before it. Each generation needs its own. */
  readonly stopWatch?: StopWatch;
  readonly scoring?: ScoringRequest;
  /** For benchmarks: run on past stop tokens. */
  readonly ignoreStop?: boolean;
  readonly signal?: AbortSignal;
}

export type { TokenLogprobs };

export interface GeneratedToken {
  readonly id: number;
  readonly logprobs?: TokenLogprobs;
  /** Set on the last token. With `stop`, it is a stop token, or the one at which the `stopWatch` ended the reply. */
  readonly finish?: 'stop' | 'length';
}

export interface GenerationStats {
  cachedTokens: number;
  prefillSeconds: number;
  decodeSeconds: number;
  passes: number;
  draftsProposed: number;
  draftsAccepted: number;
}

/** Leaving the loop, or the request's signal, stops the work within a layer. The signal's reason is thrown. */
export interface Generation extends AsyncIterable<GeneratedToken> {
  /** The figures change as it runs, and are final once the iteration ends. */
  readonly stats: Readonly<GenerationStats>;
}

export interface DeviceInfo {
  /** As `device` spells it. Two logical devices on one card have the same name. */
  readonly name: string;
  readonly description: string;
  readonly layers: readonly number[];
  /** The most that the memory plan may use of the memory that it computes in. */
  readonly memoryBytes: number;
}

export interface EngineInfo {
  readonly modelRoot: string;
  readonly identity: string;
  readonly isMiniature: boolean;
  /** The descriptions of all the devices. */
  readonly device: string;
  readonly devices: readonly DeviceInfo[];
  readonly spine: 'bf16' | 'int8';
  readonly packedSpine: boolean;
  readonly vocabulary: number;
  readonly layers: number;
  readonly context: number;
  readonly parallel: number;
  /** The memory plan, as lines to print. */
  readonly memoryPlan: readonly string[];
}

export interface Engine {
  readonly info: EngineInfo;
  readonly events: EventEmitter<EngineEvents>;
  /** Throws a UserError at once for an empty prompt, an id out of range or a prompt past the context. */
  generate(request: GenerationRequest): Generation;
  status(): EngineStatus;
  /** Fails what is still running, and finishes writing saved states. */
  close(): Promise<void>;
}
