// Follows one sequence through a grammar: which tokens may come next, and which text is forced.
// Its state depends only on the tokens that it has accepted.
import { Marker } from '../stop-ids.js';
import type { Tokenizer } from '../tokenizer.js';
import { MARKER_SYMBOLS } from './symbols.js';
import type { Parser } from './xgrammar.js';

const MARKER_OF_SYMBOL = new Map<string, string>(
  Object.entries(MARKER_SYMBOLS).map(([name, symbol]) => [String.fromCharCode(symbol), name]),
);
const ANY_MARKER = new RegExp(`([${[...MARKER_OF_SYMBOL.keys()].join('')}])`);
/** The renderer encodes a header's keys, quotes and values each on their own, and K3 has learned to write them so. */
const HEADER_SEGMENT = /(="|"| [a-z]+(?==))/;

export class Matcher {
  readonly #accepted: number[] = [];
  /** How many tokens were accepted after the end of the turn, as when stop tokens are ignored. */
  #afterEnd = 0;

  constructor(
    private readonly parser: Parser,
    private readonly groupOf: Int32Array,
    private readonly tokenizer: Tokenizer,
  ) {}

  /** False once the turn has ended. */
  get isMasking(): boolean {
    return this.#accepted.at(-1) !== this.#idOf(Marker.endOfMessage);
  }

  /** Sets the logits of forbidden tokens to -Infinity. Returns false if it has left them all alone. */
  mask(logits: Float32Array): boolean {
    if (!this.isMasking) return false;
    const { groupOf } = this;
    const allowed = this.parser.allowed();
    for (let id = 0; id < groupOf.length; id++) {
      const group = groupOf[id];
      if (group < 0 || ((allowed[group >> 5] >> (group & 31)) & 1) === 0) logits[id] = -Infinity;
    }
    logits.fill(-Infinity, groupOf.length);
    return true;
  }

  /** Advances by one token. Returns false, and stays where it is, if the mask forbids that token. */
  accept(id: number): boolean {
    const group = id in this.groupOf ? this.groupOf[id] : -1;
    if (!this.isMasking) this.#afterEnd++;
    else if (group >= 0 && this.parser.accept(group)) this.#accepted.push(id);
    else return false;
    return true;
  }

  rollBack(count: number): void {
    const parsed = Math.max(0, count - this.#afterEnd);
    if (parsed > this.#accepted.length) throw new RangeError(`cannot roll back ${count} tokens`);
    this.#afterEnd -= count - parsed;
    this.#accepted.length -= parsed;
    if (parsed > 0) this.parser.rollBack(parsed);
  }

  /** Up to `limit` tokens that spell the text which must come next. K3 may spell it with others, so they are drafts. */
  forcedTokens(limit: number): number[] {
    if (!this.isMasking) return [];
    const forced: number[] = [];
    for (const run of this.parser.forcedText().split(ANY_MARKER)) {
      const marker = MARKER_OF_SYMBOL.get(run);
      const ids = marker ? [this.#idOf(marker)] : this.#encode(run);
      const taken = ids.slice(0, limit - forced.length);
      // A run that begins or ends inside a character decodes to something else, and is not accepted.
      const refused = taken.findIndex((id) => !this.accept(id));
      forced.push(...(refused < 0 ? taken : taken.slice(0, refused)));
      if (refused >= 0 || forced.length === limit) break;
    }
    this.rollBack(forced.length);
    return forced;
  }

  close(): void {
    this.parser.close();
  }

  #idOf(marker: string): number {
    return this.tokenizer.specialIds.get(marker) ?? -1;
  }

  #encode(text: string): number[] {
    if (text === '') return [];
    const lastMarker = this.#accepted.findLast((id) => this.tokenizer.isSpecial(id));
    const segments = lastMarker === this.#idOf(Marker.open) ? text.split(HEADER_SEGMENT) : [text];
    return segments.flatMap((segment) => this.tokenizer.encode(segment, false));
  }
}
