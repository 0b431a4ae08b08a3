// `deltafin tokenize`: prints the token ids of a text, or of a chat request's prompt.
import { isUtf8 } from 'node:buffer';
import type { Command } from 'commander';

const MAX_INPUT_BYTES = 128 << 20;

async function tokenize(flags: { modelRoot?: string; chat?: boolean }): Promise<void> {
  const { encodeChat, renderChat } = await import('../model/chat/index.js');
  const { decodeText, readStream } = await import('../support/text-file.js');
  const { Tokenizer } = await import('../model/tokenizer.js');
  const { resolveInstall } = await import('../setup/open/resolve.js');
  const tokenizer = Tokenizer.open(resolveInstall({ modelRoot: flags.modelRoot }).root);
  const input = await readStream(process.stdin, 'the input', MAX_INPUT_BYTES);
  // To a tokenizer every character of UTF-8 text counts, a leading U+FEFF included.
  const ids = flags.chat
    ? encodeChat(tokenizer, renderChat(decodeText(input))).ids
    : tokenizer.encode(isUtf8(input) ? input.toString() : decodeText(input), false);
  process.stdout.write(`${JSON.stringify(ids)}\n`);
}

export function registerTokenize(program: Command): void {
  program
    .command('tokenize')
    .description('print the token ids of the text on stdin, as a JSON array')
    .option('--model-root <dir>', 'the model; only its tokenizer files are needed')
    .option('--chat', 'read an OpenAI chat request, and print the ids of its prompt')
    .action(tokenize);
}
