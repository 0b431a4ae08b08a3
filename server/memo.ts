// The response memo keeps the tokens of recent greedy answers, so that an identical request costs no model work.
import { LRUCache } from 'lru-cache';
import { sum } from '../support/units.js';
import type { GeneratedToken } from '../coordinator/types.js';

// These estimate the heap that V8 uses for an entry and for a token.
const ENTRY_BYTES = 256;
const bytesOfToken = ({ logprobs }: GeneratedToken): number => 64 + (logprobs ? 192 + 16 * logprobs.topIds.length : 0);

export class ResponseMemo {
  private readonly answers?: LRUCache<string, readonly GeneratedToken[]>;

  /** A limit of 0 turns the memo off. */
  constructor(maxEntries: number, maxBytes: number) {
    if (maxEntries === 0 || maxBytes === 0) return;
    this.answers = new LRUCache({
      max: maxEntries,
      maxSize: maxBytes,
      sizeCalculation: (tokens) => ENTRY_BYTES + sum(tokens.map(bytesOfToken)),
    });
  }

  get(key: string | undefined): readonly GeneratedToken[] | undefined {
    return key === undefined ? undefined : this.answers?.get(key);
  }

  set(key: string | undefined, tokens: readonly GeneratedToken[]): void {
    if (key !== undefined) this.answers?.set(key, tokens);
  }
}
