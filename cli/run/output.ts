// Reads `run`'s prompt, and prints its answer as it comes or as one JSON object.
import { commandPrompt, type Prompt } from '../../coordinator/prompt.js';
import { streamReply, type ReplyItem } from '../../coordinator/reply.js';
import { checkNumber } from '../../coordinator/checks.js';
import { checkPrompt } from '../../coordinator/request.js';
import { describeStats, runStats, type RunStats } from '../../coordinator/run-stats.js';
import type { Sampling } from '../../coordinator/types.js';
import { readConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { decodeText, readStream } from '../../support/text-file.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { samplingOf } from '../../coordinator/sampling.js';
import { engineOptions, type EngineFlags } from '../common/engine-flags.js';
import { openEngineShowingProgress, showPrefill } from '../common/engine-progress.js';
import { warn } from '../common/terminal.js';

export interface RunFlags extends EngineFlags, Sampling {
  readonly prompt?: string;
  readonly promptIds?: number[];
  readonly chat?: true;
  readonly reasoningEffort?: string;
  readonly maxNew?: number;
  readonly stats?: true;
  readonly json?: true;
  readonly logprobs?: number;
}

const MAX_STDIN_BYTES = 32 << 20;

/** The line break and blank lines that end a file or an `echo` are not part of the prompt. */
async function readStdin(): Promise<string> {
  if (process.stdin.isTTY)
    throw new UserError('there is no prompt; give --prompt TEXT or --prompt-ids 1,2,3, or pipe text in');
  const text = decodeText(await readStream(process.stdin, 'the prompt', MAX_STDIN_BYTES));
  const lines = text.split(/\r\n?|\n/);
  return lines.slice(0, lines.findLastIndex((line) => line.trim() !== '') + 1).join('\n');
}

function resultObject(flags: RunFlags, prompt: Prompt, items: readonly ReplyItem[], stats: RunStats): object {
  const toolCalls = items
    .flatMap((item) => item.toolCalls)
    .map(({ name, arguments: args }) => ({ name, arguments: args }));
  return {
    prompt_ids: prompt.ids,
    ids: items.map(({ token }) => token.id),
    text: items.map(({ content }) => content).join(''),
    ...(flags.chat && { reasoning_content: items.map(({ reasoning }) => reasoning).join(''), tool_calls: toolCalls }),
    finish_reason: items.at(-1)?.finishReason ?? 'interrupted',
    top_ids: items.map(({ token }) => token.logprobs?.topIds ?? []),
    top_logprobs: items.map(({ token }) => token.logprobs?.topLogprobs ?? []),
    stats,
  };
}

/** Ends each stream's last line when the other takes over, and at the end. */
function textPrinter(): { print(item: ReplyItem): void; end(): void } {
  let midLine: NodeJS.WriteStream | undefined;
  const end = (): void => {
    midLine?.write('\n');
    midLine = undefined;
  };
  const write = (stream: NodeJS.WriteStream, text: string): void => {
    if (text === '') return;
    if (midLine !== stream) end();
    stream.write(text);
    midLine = text.endsWith('\n') ? undefined : stream;
  };
  return {
    print({ reasoning, content, toolCalls }) {
      write(process.stderr, reasoning);
      write(process.stdout, content + toolCalls.map((call) => `${call.name}(${call.arguments})\n`).join(''));
    },
    end,
  };
}

export async function runOnce(flags: RunFlags): Promise<void> {
  // Bad input is refused here, before minutes are spent loading the weights.
  const { root } = resolveInstall(flags);
  const { vocabulary } = readConfig(root);
  const tokenizer = Tokenizer.open(root);
  const prompt = commandPrompt(tokenizer, flags.promptIds ?? flags.prompt ?? (await readStdin()), flags);
  checkPrompt(prompt.ids, vocabulary, flags.context ?? Infinity);
  checkNumber('--logprobs', flags.logprobs, 0, vocabulary, true);
  if (flags.logprobs !== undefined && !flags.json) throw new UserError('--logprobs needs --json');

  const engine = await openEngineShowingProgress(engineOptions(flags));
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort();
  process.once('SIGINT', interrupt);
  const printer = textPrinter();
  const bar = showPrefill(engine);
  try {
    const { maxNew, logprobs } = flags;
    const generation = engine.generate({
      promptIds: prompt.ids,
      maxNew,
      logprobs,
      ...samplingOf(flags),
      signal: interruption.signal,
    });
    for (const line of engine.info.memoryPlan) warn(line);
    const items: ReplyItem[] = [];
    try {
      for await (const item of streamReply(generation, tokenizer, prompt.reply)) {
        bar.stop();
        items.push(item);
        if (!flags.json) printer.print(item);
      }
    } catch (error) {
      if (!interruption.signal.aborted) throw error;
    } finally {
      bar.stop();
      printer.end();
    }
    const stats = runStats(engine, generation.stats);
    if (flags.json) process.stdout.write(`${JSON.stringify(resultObject(flags, prompt, items, stats))}\n`);
    if (flags.stats) for (const line of describeStats(stats, prompt.ids.length, items.length)) warn(line);
  } finally {
    process.off('SIGINT', interrupt);
    await engine.close();
  }
}
