// Sorts the vocabulary into groups of tokens that a grammar cannot tell apart, so that the engine sees one token of each.
// It tries every token in every state of the grammar: with all of K3's, `maxLength: 1000` alone takes 13 s to compile.
//
// Most tokens are words, which fit only inside a string or free text. There, all that matters is a word's length, whether
// it can finish an escape, whether it is part of a fixed text, and what it does to the automata of the patterns.
import { isUtf8 } from 'node:buffer';
import type { Tokenizer } from '../tokenizer.js';
import type { OutputGrammar, TransitionTable } from './demand.js';
import { MARKER_SYMBOLS, symbolsOf } from './symbols.js';

/** Longer words are rare, and are looked for in the fixed texts one by one. */
const MAX_INDEXED_LENGTH = 24;
/** The most steps of single states that are worked out for one automaton. Past it, a word is a group of its own. */
const MAX_EFFECT_STEPS = 4_000_000;
const UNESCAPED = new Map(Object.entries({ b: '\b', f: '\f', n: '\n', r: '\r', t: '\t' }));

/** Whether the text could stand in JSON outside a string, or begin or end a string or an escape. */
function isStructural(text: string): boolean {
  if (/["\\]/.test(text)) return true;
  return (
    /^[ \t\r\n\d.,:[\]{}+a-zE-]*$/.test(text) &&
    (text.match(/[a-z]+/g) ?? []).every((run) => 'true false null'.includes(run))
  );
}

/** What every string rule asks of a word, as text that is equal for equal answers. */
function traitsOf(word: string): string {
  const afterBackslash = UNESCAPED.has(word[0]) ? 'control' : /^[u/]?/.exec(word)?.[0];
  const hexDigits = /^u?([\da-fA-F]{0,4})/.exec(word)?.[1].length;
  const hasControl = /[^ -\uffff]/.test(word);
  return [Array.from(word).length, afterBackslash, hexDigits, hasControl].join();
}

/** Numbers what words do to an automaton: two words have one effect if they take every state to the same state. */
class Effects {
  /** For each effect, where it takes each state; -1 is nowhere. */
  readonly #targets: Int32Array[];
  readonly #numbers = new Map<string, number>();
  /** For each effect, the effect that it becomes with one more character, by that character's class. */
  readonly #next: (number | undefined)[][] = [[]];
  /** The first code point of each class of characters that all transitions treat alike. */
  readonly #classStarts: number[];
  readonly #classes = new Map<number, number>();
  #spent = 0;

  constructor(private readonly table: TransitionTable) {
    this.#targets = [Int32Array.from(table.keys())];
    this.#classStarts = [...new Set([0, ...table.flat().flatMap(([min, max]) => [min, max + 1])])].sort(
      (a, b) => a - b,
    );
  }

  /** Undefined if there are too many effects to keep. */
  of(word: string): number | undefined {
    let effect: number | undefined = 0;
    for (let at = 0; at < word.length && effect !== undefined; at++) {
      const code = word.codePointAt(at) ?? 0;
      if (code > 0xffff) at++;
      const characterClass = this.#classOf(code);
      effect = this.#next[effect][characterClass] ??= this.#extend(effect, code);
    }
    return effect;
  }

  #classOf(code: number): number {
    let found = this.#classes.get(code);
    if (found === undefined)
      this.#classes.set(code, (found = this.#classStarts.findLastIndex((start) => start <= code)));
    return found;
  }

  #extend(effect: number, code: number): number | undefined {
    if ((this.#spent += this.table.length) > MAX_EFFECT_STEPS) return undefined;
    const targets = this.#targets[effect].map((state) =>
      state < 0 ? -1 : (this.table[state].find(([min, max]) => min <= code && code <= max)?.[2] ?? -1),
    );
    const key = Buffer.from(targets.buffer).toString('latin1');
    if (!this.#numbers.has(key)) {
      this.#numbers.set(key, this.#targets.push(targets) - 1);
      this.#next.push([]);
    }
    return this.#numbers.get(key);
  }
}

export interface TokenGroups {
  /** The symbols of one token from each group. */
  readonly samples: readonly Uint8Array[];
  /** Each token's group; -1 for the special tokens that a grammar never allows. */
  readonly groupOf: Int32Array;
}

export class Vocabulary {
  /** The id of each word, by its text. */
  readonly #words = new Map<string, number>();
  readonly #longWords: string[] = [];
  /** By id, a number that is equal for words with the same traits. Any other token has a number of its own. */
  readonly #kinds: Int32Array;

  constructor(private readonly tokenizer: Tokenizer) {
    this.#kinds = Int32Array.from({ length: tokenizer.size }, (_, id) => id);
    const firstWith = new Map<string, number>();
    for (let id = 0; !tokenizer.isSpecial(id); id++) {
      const bytes = tokenizer.tokenBytes(id);
      const word = Buffer.from(bytes).toString();
      if (!isUtf8(bytes) || isStructural(word) || tokenizer.stopIds.includes(id)) continue;
      this.#words.set(word, id);
      if (word.length > MAX_INDEXED_LENGTH) this.#longWords.push(word);
      const traits = traitsOf(word);
      if (!firstWith.has(traits)) firstWith.set(traits, id);
      this.#kinds[id] = firstWith.get(traits) ?? id;
    }
  }

  groupsFor({ literals, automata }: OutputGrammar): TokenGroups {
    const kinds = this.#kinds.slice();
    for (const table of automata) this.#splitByEffect(kinds, new Effects(table));
    const inLiterals = this.#wordsIn(literals);
    const markers = new Map(
      Object.entries(MARKER_SYMBOLS).map(([name, symbol]) => [this.tokenizer.specialIds.get(name), symbol]),
    );

    const samples: Uint8Array[] = [];
    const groupOfKind = new Int32Array(kinds.length).fill(-1);
    const groupOf = kinds.map((kind, id) => {
      const marker = markers.get(id);
      if (marker !== undefined) return samples.push(Uint8Array.of(marker)) - 1;
      if (this.tokenizer.isSpecial(id) || this.tokenizer.stopIds.includes(id)) return -1;
      if (!inLiterals.has(id) && groupOfKind[kind] >= 0) return groupOfKind[kind];
      const group = samples.push(symbolsOf(this.tokenizer.tokenBytes(id))) - 1;
      if (!inLiterals.has(id)) groupOfKind[kind] = group;
      return group;
    });
    return { samples, groupOf };
  }

  /** A kind is the id of its first word, before and after. */
  #splitByEffect(kinds: Int32Array, effects: Effects): void {
    const firstWith = new Map<string, number>();
    for (const [word, id] of this.#words) {
      const effect = effects.of(word);
      // After a backslash, a word such as "new" is a line break and "ew".
      const unescaped = UNESCAPED.get(word[0]);
      const effectAfterBackslash = unescaped ? effects.of(unescaped + word.slice(1)) : 0;
      const isKnown = effect !== undefined && effectAfterBackslash !== undefined;
      const key = isKnown ? `${kinds[id]} ${effect} ${effectAfterBackslash}` : String(id);
      if (!firstWith.has(key)) firstWith.set(key, id);
      kinds[id] = firstWith.get(key) ?? id;
    }
  }

  #wordsIn(literals: readonly string[]): Set<number | undefined> {
    const found = new Set<number | undefined>();
    for (const text of literals) {
      for (let start = 0; start < text.length; start++) {
        const last = Math.min(text.length, start + MAX_INDEXED_LENGTH);
        for (let end = start + 1; end <= last; end++) found.add(this.#words.get(text.slice(start, end)));
      }
    }
    const joined = literals.join('"');
    for (const word of this.#longWords) if (joined.includes(word)) found.add(this.#words.get(word));
    return found;
  }
}
