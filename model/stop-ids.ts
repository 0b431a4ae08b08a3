// The special tokens that a model's small files name. Nothing here loads the vocabulary.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { MAX_CONFIG_BYTES } from './config.js';
import { metadataFolder } from './layout.js';
import { readJsonFile } from '../support/text-file.js';

export const TOKENIZER_CONFIG_FILE = 'tokenizer_config.json';

/** The special tokens that give a chat its structure. */
export const Marker = { endOfMessage: '<|end_of_msg|>', open: '<|open|>', close: '<|close|>', sep: '<|sep|>' } as const;

const STOP_SPELLINGS: readonly string[] = ['[EOS]', Marker.endOfMessage];

const tokenizerConfig = z.object({
  added_tokens_decoder: z.record(z.string().regex(/^\d+$/), z.object({ content: z.string().min(1) })),
});
const endTokens = z.object({ eos_token_id: z.union([z.int().min(0), z.array(z.int().min(0))]).nullish() });

export function readSpecialSpellings(folder: string): Map<number, string> {
  const listed = readJsonFile(join(folder, TOKENIZER_CONFIG_FILE), tokenizerConfig, MAX_CONFIG_BYTES);
  return new Map(Object.entries(listed.added_tokens_decoder).map(([id, { content }]) => [Number(id), content]));
}

/** The release's files disagree on the end token, and stopping on `[EOS]` alone makes a chat run on. So all of them count. */
export function readStopIds(root: string): number[] {
  const folder = metadataFolder(root);
  const named = ['generation_config.json', 'config.json']
    .map((name) => join(folder, name))
    .filter((path) => existsSync(path))
    .flatMap((path) => readJsonFile(path, endTokens, MAX_CONFIG_BYTES).eos_token_id ?? []);
  const spellings = existsSync(join(folder, TOKENIZER_CONFIG_FILE)) ? [...readSpecialSpellings(folder)] : [];
  const spelled = spellings.filter(([, spelling]) => STOP_SPELLINGS.includes(spelling)).map(([id]) => id);
  return [...new Set([...named, ...spelled])].sort((a, b) => a - b);
}
