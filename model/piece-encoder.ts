// Encodes ordinary text: splits it into pieces by K3's pattern, and merges each piece's bytes into tokens.
// tiktoken does both, except that long pieces are found and merged here, so that time stays in step with length.
import { createRequire } from 'node:module';
import type * as tiktoken from 'tiktoken/lite';
import { mergeBytePairs } from './byte-pair-merge.js';

/** In UTF-16 units. Up to here, tiktoken's quadratic merge is still the faster. */
const LONG_PIECE = 256;
/** A piece is at most a run of spaces and a run of other characters, so a long piece holds one of these. */
const LONG_RUN = /(?<!\p{White_Space})\p{White_Space}{64}|(?<!\P{White_Space})\P{White_Space}{64}/u;

/** The pattern's classes of characters, in the syntax of Rust's regex engines. */
const CLASSES = {
  han: String.raw`\p{Han}`,
  upper: String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`,
  lower: String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`,
  lead: String.raw`[^\r\n\p{L}\p{N}]`,
  digit: String.raw`\p{N}`,
  symbol: String.raw`[^\s\p{L}\p{N}]`,
  space: String.raw`\s`,
  nonSpace: String.raw`\S`,
};
const CONTRACTION = "(?:'(?:[sSſ]|[tT]|[rR][eE]|[vV][eE]|[mM]|[lL][lL]|[dD]))?";

function splitPattern({ han, upper, lower, lead, digit, symbol, space, nonSpace }: typeof CLASSES): string {
  return [
    `${han}+`,
    `${lead}?${upper}*${lower}+${CONTRACTION}`,
    `${lead}?${upper}+${lower}*${CONTRACTION}`,
    `${digit}{1,3}`,
    String.raw` ?${symbol}+[\r\n]*`,
    String.raw`${space}*[\r\n]+`,
    `${space}+(?!${nonSpace})`,
    `${space}+`,
  ].join('|');
}

function newTiktoken(tokens: readonly string[], pattern: string): tiktoken.Tiktoken {
  const { Tiktoken } = createRequire(import.meta.url)('tiktoken/lite') as typeof tiktoken;
  return new Tiktoken(tokens.map((token, id) => `${token} ${id}`).join('\n'), {}, pattern);
}

/** For each class, an encoder whose ids are bytes, and which drops every character that is not in the class. */
let classFilters: (readonly [name: string, filter: tiktoken.Tiktoken])[] | undefined;

/** Node's Unicode tables differ from tiktoken's, so tiktoken is asked which classes this text's characters are in. */
function splitAsTiktoken(text: string): string[] {
  classFilters ??= Object.entries(CLASSES).map(([name, pattern]) => {
    const bytes = Array.from({ length: 256 }, (_, byte) => Buffer.of(byte).toString('base64'));
    return [name, newTiktoken(bytes, pattern)];
  });
  const characters = [...new Set(text)].join('');
  const classes = classFilters.map(([name, filter]) => {
    const members = Buffer.from(filter.encode_ordinary(characters)).toString();
    return [name, `[${members.replace(/[\\\]^-]/g, '\\$&')}]`];
  });
  return text.match(new RegExp(splitPattern(Object.fromEntries(classes) as typeof CLASSES), 'gu')) ?? [];
}

export class PieceEncoder {
  readonly #tiktoken: tiktoken.Tiktoken;
  #ranks: Map<string, number> | undefined;

  /** `tokens` has each token's bytes in base64, by id. */
  constructor(private readonly tokens: readonly string[]) {
    this.#tiktoken = newTiktoken(tokens, splitPattern(CLASSES));
  }

  /** Appends the ids of `text`, which is well-formed, to `ids`. */
  encode(text: string, ids: number[]): void {
    const pieces = LONG_RUN.test(text) ? splitAsTiktoken(text) : [];
    if (pieces.every(({ length }) => length <= LONG_PIECE)) {
      for (const id of this.#tiktoken.encode_ordinary(text)) ids.push(id);
      return;
    }
    for (const piece of pieces) {
      const merged = piece.length > LONG_PIECE ? this.#mergeLong(piece) : this.#tiktoken.encode_ordinary(piece);
      for (const id of merged) ids.push(id);
    }
  }

  #mergeLong(piece: string): number[] {
    this.#ranks ??= new Map(this.tokens.map((token, id) => [atob(token), id]));
    return mergeBytePairs(Buffer.from(piece).toString('latin1'), this.#ranks);
  }
}
