// A thread's compiled grammars. The last few are kept, since an agent sends the same tools with every request.
import { LRUCache } from 'lru-cache';
import type { Tokenizer } from '../tokenizer.js';
import type { OutputGrammar } from './demand.js';
import { Matcher } from './matcher.js';
import { symbolsOf } from './symbols.js';
import { withinTimeLimit } from './time-limit.js';
import { Vocabulary } from './token-groups.js';
import { compile, type Parser } from './xgrammar.js';

const KEPT_GRAMMARS = 4;
/** A grammar has compiled once when it was planned, so this only has to allow for a busier machine. */
const TIME_LIMIT_MS = 120_000;

export class PrefixError extends Error {}

interface Compiled {
  readonly groupOf: Int32Array;
  readonly startParser: () => Promise<Parser>;
}

export class Grammars {
  readonly #compiled = new LRUCache<string, Promise<Compiled>>({ max: KEPT_GRAMMARS });
  #vocabulary: Vocabulary | undefined;

  constructor(
    private readonly tokenizer: Tokenizer,
    private readonly timeLimitMs = TIME_LIMIT_MS,
  ) {}

  /** A matcher that stands before the first generated token. */
  async matcher(grammar: OutputGrammar): Promise<Matcher> {
    const compiled = this.#compiled.get(grammar.key) ?? this.#compile(grammar);
    this.#compiled.set(grammar.key, compiled);
    const { groupOf, startParser } = await compiled.catch((error: unknown) => {
      this.#compiled.delete(grammar.key);
      throw error;
    });
    const parser = await startParser();
    if (grammar.prefix === '' || parser.acceptSymbols(symbolsOf(Buffer.from(grammar.prefix)))) {
      return new Matcher(parser, groupOf, this.tokenizer);
    }
    parser.close();
    throw new PrefixError('the partial message is not the start of a value that satisfies it');
  }

  async #compile(grammar: OutputGrammar): Promise<Compiled> {
    const vocabulary = (this.#vocabulary ??= new Vocabulary(this.tokenizer));
    const { samples, groupOf } = withinTimeLimit(this.timeLimitMs, () => vocabulary.groupsFor(grammar));
    return { groupOf, startParser: await compile(grammar.ebnf, samples, this.timeLimitMs) };
  }
}
