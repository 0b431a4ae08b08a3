// Qwen's byte-level tokenizer, from its tokenizer.json.
import { join } from 'node:path';
import { z } from 'zod';
import { readJsonFile } from '../../../support/text-file.js';

const MAX_TOKENIZER_BYTES = 64 << 20;

const tokenizerFile = z.looseObject({
  added_tokens: z.array(z.looseObject({ id: z.int() })),
  decoder: z.looseObject({ type: z.literal('ByteLevel') }),
});

/** What is used of `@huggingface/tokenizers`, whose own declarations do not resolve under Node's module rules. */
interface Library {
  Tokenizer: new (
    file: object,
    config: object,
  ) => {
    encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
    id_to_token(id: number): string | undefined;
  };
}

/** Byte-level vocabularies spell a printable byte as itself, and the others as U+0100 onwards. */
const UNPRINTABLE_BYTES = Array.from({ length: 256 }, (_, byte) => byte).filter(
  (byte) => byte <= 0x20 || (byte >= 0x7f && byte <= 0xa0) || byte === 0xad,
);

export interface QwenTokenizer {
  encode(text: string): number[];
  /** Undefined for a special token, and for an id of the model's that has no token. */
  tokenBytes(id: number): Uint8Array | undefined;
}

export async function openQwenTokenizer(folder: string): Promise<QwenTokenizer> {
  const file = readJsonFile(join(folder, 'tokenizer.json'), tokenizerFile, MAX_TOKENIZER_BYTES);
  const { Tokenizer } = (await import('@huggingface/tokenizers')) as unknown as Library;
  const tokenizer = new Tokenizer(file, {});
  const special = new Set(file.added_tokens.map(({ id }) => id));
  const byteOf = (character: string): number =>
    UNPRINTABLE_BYTES[character.charCodeAt(0) - 0x100] ?? character.charCodeAt(0);
  return {
    encode: (text) => tokenizer.encode(text, { add_special_tokens: false }).ids,
    tokenBytes(id) {
      const spelling = special.has(id) ? undefined : tokenizer.id_to_token(id);
      return spelling === undefined ? undefined : Uint8Array.from(spelling, byteOf);
    },
  };
}
