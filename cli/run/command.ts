// `deltafin run`: one prompt, one answer.
import { InvalidArgumentError, Option, type Command } from 'commander';
import { collect, integerIn } from '../common/arguments.js';
import { addEngineFlags } from '../common/engine-flags.js';
import { addSamplingFlags, reasoningEffortOption, stopOption, thinkingBudgetOption } from '../common/sampling-flags.js';
import type { RunFlags } from './input.js';

/** The ids may have commas or spaces between them, and the brackets around them that `tokenize` prints. */
function parseIds(text: string): number[] {
  const words = text
    .replace(/^\s*\[(.*)\]\s*$/s, '$1')
    .split(/[\s,]+/)
    .filter(Boolean);
  if (words.every((word) => /^-?\d+$/.test(word))) return words.map(Number);
  throw new InvalidArgumentError('Give whole numbers, such as 1,2,3.');
}

export function registerRun(program: Command): void {
  const command = program
    .command('run')
    .description('answer one prompt, given as a flag or on stdin')
    .option('--prompt <text>', 'the text to continue, or with --chat the question')
    .addOption(
      new Option('--prompt-ids <ids>', 'the prompt as token ids: 1,2,3').argParser(parseIds).conflicts('prompt'),
    )
    .option('--chat', 'use the chat format: the answer goes to stdout, the thinking to stderr')
    .addOption(
      new Option(
        '--image <file>',
        'with --chat: show an image, before the question or where it says <image>; repeatable',
      )
        .argParser(collect)
        .conflicts('promptIds'),
    )
    .addOption(reasoningEffortOption())
    .addOption(thinkingBudgetOption())
    .addOption(new Option('--partial <text>', 'with --chat: the answer begins with this text').conflicts('promptIds'))
    .addOption(
      new Option('--json-schema <file>', 'with --chat: the answer is JSON that fits this schema').conflicts(
        'promptIds',
      ),
    )
    .addOption(stopOption())
    .option('--n <n>', 'generate this many answers', integerIn(1, 128))
    .option('--max-new <n>', 'stop after this many tokens (default: the rest of the context)', integerIn(1))
    .option('--stats', 'print timings and reads to stderr')
    .option('--json', 'print one JSON object instead of text')
    .option('--logprobs <k>', 'with --json: the k likeliest tokens at each step', integerIn(0));
  addEngineFlags(addSamplingFlags(command)).action(async (flags: RunFlags) => {
    const { runOnce } = await import('./run-once.js');
    await runOnce(flags);
  });
}
