// A context-free grammar under construction. Rules are defined on demand, so they may refer to each other in cycles.
// Choices that lead nowhere are removed, so that the model can finish whatever it was allowed to begin.
import { Unenforceable, type OutputGrammar, type TransitionTable } from './demand.js';
import { EbnfWriter } from './ebnf.js';
import type { Terminal } from './terminals.js';

/** The engine's compile time grows with the square of the rules, and in step with the symbols. */
const MAX_RULES = 8000;
const MAX_SYMBOLS = 150_000;
/** Each kind takes a pass over the vocabulary to compile, and those of one `anyOf` slow every mask together. */
const MAX_STRING_KINDS = 64;
/** A longer repetition is counted in blocks of this many. */
const REPEAT_BLOCK = 128;

/** A rule's number, or a terminal. */
export type Item = number | Terminal;
export type Choices = readonly (readonly Item[])[];

interface Rule {
  readonly key: string;
  readonly define: () => Choices;
  /** Present on the first rule of a constrained string. */
  readonly string?: { readonly automaton?: TransitionTable };
  choices: Choices;
  /** Whether the rule matches any finite text. */
  isProductive: boolean;
}

export class Rules {
  readonly #rules: Rule[] = [];
  readonly #numbers = new Map<string, number>();
  #symbols = 0;

  /** The rule of this key. `define` runs once, and later. */
  rule(key: string, define: () => Choices, string?: Rule['string']): number {
    let number = this.#numbers.get(key);
    if (number === undefined) {
      number = this.#rules.push({ key, define, string, choices: [], isProductive: false }) - 1;
      this.#numbers.set(key, number);
    }
    return number;
  }

  /** From `min` to `max` times `item`. The engine's own repetitions take seconds to compile. */
  repeat(item: number, min: number, max: number): number {
    return this.rule(`repeat ${item} ${min} ${max}`, () => {
      if (min > max) return [];
      if (max === 0) return [[]];
      const blocks = (least: number, most: number): number =>
        this.repeat(this.repeat(item, REPEAT_BLOCK, REPEAT_BLOCK), least, most);
      if (min > REPEAT_BLOCK) {
        const [whole, rest] = [Math.floor(min / REPEAT_BLOCK), min % REPEAT_BLOCK];
        return [[blocks(whole, whole), this.repeat(item, rest, rest), this.repeat(item, 0, max - min)]];
      }
      if (min > 0 && min < max) return [[this.repeat(item, min, min), this.repeat(item, 0, max - min)]];
      if (min > 0) return [[item, this.repeat(item, min - 1, max - 1)]];
      if (max <= REPEAT_BLOCK || max === Infinity) return [[], [item, this.repeat(item, 0, max - 1)]];
      const whole = Math.floor(max / REPEAT_BLOCK);
      return [
        [blocks(0, whole - 1), this.repeat(item, 0, REPEAT_BLOCK - 1)],
        [blocks(whole, whole), this.repeat(item, 0, max % REPEAT_BLOCK)],
      ];
    });
  }

  /** Defines the rule that `start` returns, and all that it needs. If that fails, the grammar stays as it was. */
  complete(start: () => number, headroom = 1): number {
    const [first, symbolsBefore] = [this.#rules.length, this.#symbols];
    try {
      const root = start();
      for (let number = first; number < this.#rules.length; number++) this.#define(this.#rules[number], headroom);
      if (this.#rules.filter(({ string }) => string).length > headroom * MAX_STRING_KINDS) {
        throw new Unenforceable(
          undefined,
          `strings have more than the limit of ${MAX_STRING_KINDS} different patterns, formats and lengths`,
        );
      }
      this.#prune(this.#rules.slice(first));
      if (!this.#rules[root].isProductive)
        throw new Unenforceable(undefined, 'no value that can be written satisfies it');
      return root;
    } catch (error) {
      for (const { key } of this.#rules.splice(first)) this.#numbers.delete(key);
      this.#symbols = symbolsBefore;
      throw error;
    }
  }

  /** The rules that `root` reaches, in the grammar engine's notation. */
  write(root: number): Pick<OutputGrammar, 'ebnf' | 'literals' | 'automata'> {
    const reached = new Set([root]);
    const literals = new Set<string>();
    const automata = new Set<TransitionTable>();
    const atomsOf = (item: Item): readonly string[] => {
      if (typeof item === 'number') reached.add(item);
      else if (item.text !== undefined) literals.add(item.text);
      return typeof item === 'number' ? [`r${item}`] : item.atoms;
    };
    const ebnf = new EbnfWriter(`r${root}`);
    for (const number of reached) {
      const { choices, string } = this.#rules[number];
      if (string?.automaton) automata.add(string.automaton);
      ebnf.add(
        `r${number}`,
        choices.map((items) => items.flatMap(atomsOf)),
      );
    }
    return { ebnf: ebnf.text, literals: [...literals], automata: [...automata] };
  }

  #define(rule: Rule, headroom: number): void {
    rule.choices = rule.define();
    for (const item of rule.choices.flat()) this.#symbols += typeof item === 'number' ? 1 : item.atoms.length;
    if (this.#rules.length > headroom * MAX_RULES || this.#symbols > headroom * MAX_SYMBOLS) {
      throw new Unenforceable(
        undefined,
        `the grammar passes the limit of ${MAX_RULES} rules or ${MAX_SYMBOLS} symbols`,
      );
    }
  }

  #prune(rules: Rule[]): void {
    const canEnd = (items: readonly Item[]): boolean =>
      items.every((item) => typeof item !== 'number' || this.#rules[item].isProductive);
    // A rule mostly comes before those that it uses, so few backward sweeps are needed.
    for (let open = rules.toReversed(), before = Infinity; open.length < before;) {
      before = open.length;
      open = open.filter((rule) => !(rule.isProductive = rule.choices.some(canEnd)));
    }
    for (const rule of rules) rule.choices = rule.choices.filter(canEnd);
  }
}
