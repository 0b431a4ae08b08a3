// K3's tokenizer: N ranks from tiktoken.model, then 256 special ids. Nothing is prepended or normalised.
import { join } from 'node:path';
import { UserError } from '../support/errors.js';
import { familyAt, type Family } from './family.js';
import { metadataFolder } from './layout.js';
import { PieceEncoder } from './piece-encoder.js';
import { Marker, readSpecialSpellings, readStopIds, TOKENIZER_CONFIG_FILE } from './stop-ids.js';
import { readTextFile } from '../support/text-file.js';
import { textSlices } from './text-slices.js';

export { readStopIds } from './stop-ids.js';

export const RANK_FILE = 'tiktoken.model';
export const SPECIAL_TOKENS = 256;
const MAX_RANK_FILE_BYTES = 64 << 20;

export interface StreamDecoder {
  /** The text that this token completes. An unfinished character is held back. */
  push(id: number): string;
  /** Ends an unfinished character as U+FFFD. The decoder may be used again. */
  flush(): string;
}

const RANK_LINE =
  /^\s*((?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{4}|[A-Za-z\d+/]{2}[AEIMQUYcgkosw048]=|[A-Za-z\d+/][AQgw]==))\s+(\d+)\s*$/;

/** Each token's bytes in base64, by id. Checked in full, since a fault would abort the WebAssembly encoder. */
function readRanks(path: string): string[] {
  const damaged = (reason: string): UserError => new UserError(`${path} is damaged (${reason}); download it again`);
  const lines = readTextFile(path, MAX_RANK_FILE_BYTES).split('\n');
  const tokens: string[] = [];
  for (const [index, line] of lines.entries()) {
    const match = line.length < 8192 ? RANK_LINE.exec(line) : null;
    if (match && Number(match[2]) < lines.length) tokens[Number(match[2])] = match[1];
    else if (line.trim() !== '') throw damaged(`line ${index + 1} is not a token and its rank`);
  }
  const distinct = new Set<string | undefined>(tokens);
  if (distinct.has(undefined) || distinct.size !== tokens.length) throw damaged('a rank is missing or a token repeats');
  for (let byte = 0; byte < 256; byte++) {
    if (!distinct.has(Buffer.of(byte).toString('base64'))) throw damaged(`byte ${byte} has no token`);
  }
  return tokens;
}

export class Tokenizer {
  readonly size: number;
  /** Whose chat format its prompts follow. */
  readonly family: Family;
  readonly stopIds: readonly number[];
  /** The id of each special spelling. */
  readonly specialIds: ReadonlyMap<string, number>;
  readonly #ranks: readonly string[];
  readonly #spellings: readonly string[];
  /** Built at the first `encode`: it costs 80 MB, and a thread that only decodes never needs it. */
  #encoder: PieceEncoder | undefined;
  readonly #anySpelling: RegExp;

  static open(root: string): Tokenizer {
    return new Tokenizer(metadataFolder(root));
  }

  private constructor(folder: string) {
    this.#ranks = readRanks(join(folder, RANK_FILE));
    const first = this.#ranks.length;
    const listed = readSpecialSpellings(folder);
    this.#spellings = Array.from(
      { length: SPECIAL_TOKENS },
      (_, offset) => listed.get(first + offset) ?? `<|reserved_token_${first + offset}|>`,
    );
    this.specialIds = new Map(this.#spellings.map((spelling, offset) => [spelling, first + offset]));
    if (Object.values(Marker).some((marker, index) => this.specialIds.get(marker) !== first + 2 + index)) {
      throw new UserError(
        `the special tokens of ${join(folder, TOKENIZER_CONFIG_FILE)} do not follow the ${first} tokens of ${RANK_FILE}; ` +
          'download both again',
      );
    }
    const escaped = this.#spellings.map((spelling) => spelling.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&'));
    this.#anySpelling = new RegExp(`(${escaped.join('|')})`);
    this.size = first + SPECIAL_TOKENS;
    this.stopIds = readStopIds(folder);
    this.family = familyAt(folder) ?? 'k3';
  }

  isSpecial(id: number): boolean {
    return id >= this.#ranks.length;
  }

  /** Without `allowSpecial`, a special token's spelling is ordinary text. May stop early once past `limit` ids. */
  encode(text: string, allowSpecial: boolean, limit = Infinity): number[] {
    const encoder = (this.#encoder ??= new PieceEncoder(this.#ranks));
    const ids: number[] = [];
    for (const slice of textSlices(text)) {
      const clean = slice.toWellFormed();
      for (const part of allowSpecial ? clean.split(this.#anySpelling) : [clean]) {
        const special = allowSpecial ? this.specialIds.get(part) : undefined;
        if (special !== undefined) ids.push(special);
        else if (part !== '') encoder.encode(part, ids);
      }
      if (ids.length > limit) break;
    }
    return ids;
  }

  /** A token's bytes. They are empty for an id that has no token, as in a padded vocabulary. */
  tokenBytes(id: number): Uint8Array {
    if (id < 0 || id >= this.size) return new Uint8Array();
    return this.isSpecial(id)
      ? Buffer.from(this.#spellings[id - this.#ranks.length])
      : Buffer.from(this.#ranks[id], 'base64');
  }

  decode(ids: readonly number[]): string {
    return Buffer.concat(ids.map((id) => this.tokenBytes(id))).toString();
  }

  streamDecoder(): StreamDecoder {
    const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
    return { push: (id) => decoder.decode(this.tokenBytes(id), { stream: true }), flush: () => decoder.decode() };
  }
}
