// Prints `run`'s answers as they come, or as one JSON object.
import type { AnswerItem } from '../../coordinator/answers.js';
import type { Prompt } from '../../coordinator/prompt.js';
import type { RunStats } from '../../coordinator/run-stats.js';
import type { RunFlags } from './input.js';

function answerObject({ chat }: RunFlags, items: readonly AnswerItem[]): object {
  const toolCalls = items
    .flatMap((item) => item.toolCalls)
    .map(({ name, arguments: args }) => ({ name, arguments: args }));
  return {
    ids: items.map(({ token }) => token.id),
    text: items.map(({ content }) => content).join(''),
    ...(chat && { reasoning_content: items.map(({ reasoning }) => reasoning).join(''), tool_calls: toolCalls }),
    finish_reason: items.at(-1)?.finishReason ?? 'interrupted',
    top_ids: items.map(({ token }) => token.logprobs?.topIds ?? []),
    top_logprobs: items.map(({ token }) => token.logprobs?.topLogprobs ?? []),
  };
}

export function resultObject(flags: RunFlags, { ids }: Prompt, items: readonly AnswerItem[], stats: RunStats): object {
  const choices = Array.from({ length: flags.n ?? 1 }, (_, index) =>
    answerObject(
      flags,
      items.filter(({ choice }) => choice === index),
    ),
  );
  return {
    prompt_ids: ids,
    ...choices[0],
    ...(flags.n !== undefined && { choices }),
    usage: { prompt_tokens: ids.length, completion_tokens: items.length, total_tokens: ids.length + items.length },
    stats,
  };
}

/** Ends each stream's last line when the other takes over, and at the end. A blank line separates two answers. */
export function textPrinter(): { print(item: AnswerItem): void; end(): void } {
  let midLine: NodeJS.WriteStream | undefined;
  let lastChoice = 0;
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
    print({ choice, reasoning, content, toolCalls }) {
      if (choice !== lastChoice) {
        end();
        write(process.stdout, '\n');
        lastChoice = choice;
      }
      write(process.stderr, reasoning);
      write(process.stdout, content + toolCalls.map((call) => `${call.name}(${call.arguments})\n`).join(''));
    },
    end,
  };
}
