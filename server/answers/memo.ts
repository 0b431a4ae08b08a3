// The response memo keeps the tokens of recent answers. An identical request replays a finished answer with no model
// work, and goes on from the end of one that was cut off or is still being written.
import { LRUCache } from 'lru-cache';
import type { GeneratedToken } from '../../coordinator/types.js';
import { sum } from '../../support/units.js';

// These estimate the heap that V8 uses for an entry and for a token.
const ENTRY_BYTES = 256;
const bytesOfToken = ({ logprobs }: GeneratedToken): number => 64 + (logprobs ? 192 + 16 * logprobs.topIds.length : 0);

export interface WrittenAnswer {
  readonly tokens: readonly GeneratedToken[];
  readonly isFinished: boolean;
}

export const NOTHING_WRITTEN: WrittenAnswer = { tokens: [], isFinished: false };

export class ResponseMemo {
  private readonly answers?: LRUCache<string, WrittenAnswer>;
  /** The growing token lists of the answers that are being written, and their keys. */
  private readonly running = new Map<readonly GeneratedToken[], string>();

  /** A limit of 0 turns the memo off. */
  constructor(maxEntries: number, maxBytes: number) {
    if (maxEntries === 0 || maxBytes === 0) return;
    this.answers = new LRUCache({
      max: maxEntries,
      maxSize: maxBytes,
      sizeCalculation: ({ tokens }) => ENTRY_BYTES + sum(tokens.map(bytesOfToken)),
    });
  }

  /** The most that is known of the answer. A client may send again before its first connection is seen to close. */
  get(key: string | undefined): WrittenAnswer {
    if (key === undefined || !this.answers) return NOTHING_WRITTEN;
    let best = this.answers.get(key) ?? NOTHING_WRITTEN;
    for (const [tokens, runningKey] of this.running) {
      if (runningKey === key && tokens.length > best.tokens.length) best = { tokens, isFinished: false };
    }
    return best;
  }

  /** Shows `tokens` to `get` while they grow, until `keep` or `forget` is called with them. */
  watch(key: string | undefined, tokens: readonly GeneratedToken[]): void {
    if (key !== undefined) this.running.set(tokens, key);
  }

  keep(tokens: readonly GeneratedToken[], isFinished: boolean): void {
    const key = this.running.get(tokens);
    this.running.delete(tokens);
    if (key === undefined) return;
    if (isFinished || tokens.length > (this.answers?.peek(key)?.tokens.length ?? 0)) {
      this.answers?.set(key, { tokens, isFinished });
    }
  }

  forget(tokens: readonly GeneratedToken[]): void {
    const key = this.running.get(tokens);
    this.running.delete(tokens);
    if (key !== undefined) this.answers?.delete(key);
  }
}
