// What callers give the engine and get back.
import type { EventEmitter } from 'node:events';
import type { TokenLogprobs } from '../gpu-worker/sampling/sample.js';
import type { EngineEvents, EngineStatus } from './status.js';

export type DeviceChoice = 'auto' | 'cpu' | 'cuda' | 'metal' | `cuda:${number}`;
export type DraftChoice = 'auto' | 'off' | 'ngram' | 'dspark' | 'qwen';

export interface EngineOptions {
  /** Default: `DELTAFIN_ROOT`, else the installed model, else the bundled k3-mini. */
  readonly modelRoot?: string;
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
  readonly vramGb?: number;
  /** The memory for cached experts, in VRAM and RAM together; 0 is off. */
  readonly cacheGb?: number;
  readonly prefetch?: boolean;
  /** Positions per sequence, prompt and answer together. */
  readonly context?: number;
  readonly draft?: DraftChoice;
  readonly draftModel?: string;
  readonly draftWidth?: number;
  /** Sequences that share a pass (default 1). More wait their turn. */
  readonly parallel?: number;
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
  readonly seed?: number;
}

export interface GenerationRequest extends Sampling {
  readonly promptIds: readonly number[];
  /** Default and limit: the context that the prompt leaves. */
  readonly maxNew?: number;
  /** How many of the likeliest tokens to report at each step; 0 reports only the chosen one's log-probability. */
  readonly logprobs?: number;
  /** Lengths of the prompt's prefixes that end a message, ascending. A few of them are saved. */
  readonly boundaries?: readonly number[];
  /** For benchmarks: run on past stop tokens. */
  readonly ignoreStop?: boolean;
  readonly signal?: AbortSignal;
}

export type { TokenLogprobs };

export interface GeneratedToken {
  readonly id: number;
  readonly logprobs?: TokenLogprobs;
  /** Set on the last token. With `stop`, that token is the stop token. */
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

export interface EngineInfo {
  readonly modelRoot: string;
  readonly identity: string;
  readonly isMiniature: boolean;
  readonly device: string;
  readonly spine: 'bf16' | 'int8';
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
