// The records that the browser keeps. A change to them is a new `FORMAT_VERSION`, with an upgrade in database.ts.

export const FORMAT_VERSION = 1;

export interface Settings {
  readonly system: string;
  readonly effort: string;
  /** The server's defaults apply where these are absent. */
  readonly temperature?: number;
  readonly maxTokens?: number;
}

export interface Chat {
  readonly id: string;
  readonly title: string;
  updatedAt: number;
  settings: Settings;
  /** The last turn of the version that is shown. */
  lastTurn?: string;
  /** An answer has ended since the user last looked. */
  isUnread?: boolean;
  /** Set while the deletion can still be undone. */
  deletedAt?: number;
}

export interface Written {
  reasoning: string;
  content: string;
}

export interface Answer extends Written {
  /** `cut` is an answer that reached the token limit. */
  state: 'sending' | 'queued' | 'running' | 'done' | 'cut' | 'stopped' | 'failed';
  readonly effort: string;
  /** The server's background response. */
  responseId?: string;
  /** What had been written before that response, which continues it. */
  readonly before?: Written;
  error?: string;
  usage?: { readonly prompt: number; readonly reused: number; readonly generated: number };
}

export interface Question {
  readonly text: string;
  /** Data URLs. */
  readonly images: readonly string[];
}

/** A chat's turns form a tree: an edit or a retry adds a sibling, so no answer is ever overwritten. */
export interface Turn {
  readonly id: string;
  readonly chat: string;
  readonly parent?: string;
  readonly createdAt: number;
  readonly question: Question;
  answer: Answer;
}

export const isUnderWay = ({ state }: Answer): boolean => ['sending', 'queued', 'running'].includes(state);
export const hasText = ({ reasoning, content }: Written): boolean => reasoning !== '' || content !== '';

/** `crypto.randomUUID` is missing over plain HTTP. */
export const newId = (): string =>
  Array.from(crypto.getRandomValues(new Uint32Array(2)), (word) => word.toString(36)).join('');
