// Reads and checks `run`'s prompt. It needs no weights, so bad input is refused before minutes are spent loading them.
import { z } from 'zod';
import type { AnswerSettings } from '../../coordinator/answers.js';
import { checkNumber } from '../../coordinator/checks.js';
import { commandPrompt, enforcedChatPrompt, question, type Prompt } from '../../coordinator/prompt.js';
import { checkPrompt, checkSampling } from '../../coordinator/request.js';
import { readConfig } from '../../model/config.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { imagePartOfFile } from '../../model/vision/data-url.js';
import { ImageReader } from '../../model/vision/image-reader.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { UserError } from '../../support/errors.js';
import { decodeText, readJsonFile, readStream } from '../../support/text-file.js';
import type { EngineFlags } from '../common/engine-flags.js';
import { warn } from '../common/terminal.js';

export interface RunFlags extends EngineFlags, AnswerSettings {
  readonly prompt?: string;
  readonly promptIds?: number[];
  readonly chat?: true;
  readonly reasoningEffort?: string;
  readonly image?: readonly string[];
  readonly partial?: string;
  readonly jsonSchema?: string;
  readonly stats?: true;
  readonly json?: true;
}

const MAX_STDIN_BYTES = 32 << 20;
const MAX_SCHEMA_BYTES = 1 << 20;

/** The line break and blank lines that end a file or an `echo` are not part of the prompt. */
async function readStdin(): Promise<string> {
  if (process.stdin.isTTY)
    throw new UserError('there is no prompt; give --prompt TEXT or --prompt-ids 1,2,3, or pipe text in');
  const text = decodeText(await readStream(process.stdin, 'the prompt', MAX_STDIN_BYTES));
  const lines = text.split(/\r\n?|\n/);
  return lines.slice(0, lines.findLastIndex((line) => line.trim() !== '') + 1).join('\n');
}

function checkFlags({ chat, json, logprobs, thinkingBudget, partial, jsonSchema, image }: RunFlags): void {
  const chatFlags = {
    '--thinking-budget': thinkingBudget,
    '--partial': partial,
    '--json-schema': jsonSchema,
    '--image': image,
  };
  for (const [flag, value] of Object.entries(chatFlags))
    if (value !== undefined && !chat) throw new UserError(`${flag} needs --chat`);
  if (logprobs !== undefined && !json) throw new UserError('--logprobs needs --json');
}

function strictFormat(schemaFile: string): object {
  const schema = readJsonFile(schemaFile, z.unknown(), MAX_SCHEMA_BYTES);
  return { type: 'json_schema', json_schema: { schema, strict: true } };
}

async function promptOf(tokenizer: Tokenizer, root: string, flags: RunFlags): Promise<Prompt> {
  const { promptIds, partial, jsonSchema, reasoningEffort } = flags;
  const given = promptIds ?? flags.prompt ?? (await readStdin());
  if (typeof given !== 'string' || !flags.chat) return commandPrompt(tokenizer, given, flags);
  const begun = partial === undefined ? [] : [{ role: 'assistant', content: partial, partial: true }];
  const request = {
    messages: [question(given, await Promise.all((flags.image ?? []).map(imagePartOfFile))), ...begun],
    reasoning_effort: reasoningEffort,
    response_format: jsonSchema === undefined ? undefined : strictFormat(jsonSchema),
  };
  const images = new ImageReader(tokenizer, root, flags.imageMaxTokens);
  return enforcedChatPrompt(tokenizer, request, warn, { images, formatName: jsonSchema });
}

export async function readPrompt(flags: RunFlags): Promise<{ tokenizer: Tokenizer; prompt: Prompt }> {
  checkFlags(flags);
  const { root } = resolveInstall(flags);
  const { vocabulary } = readConfig(root);
  const tokenizer = Tokenizer.open(root);
  const prompt = await promptOf(tokenizer, root, flags);
  checkPrompt(prompt.ids, vocabulary, flags.context ?? Infinity);
  checkSampling(flags, vocabulary);
  checkNumber('--logprobs', flags.logprobs, 0, vocabulary, true);
  return { tokenizer, prompt };
}
