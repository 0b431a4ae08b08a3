// The flags that say how tokens are chosen. `run` and `chat` take them all, and `coordinate` a few as its defaults.
import { InvalidArgumentError, Option, type Command } from 'commander';
import { collect, integerIn, numberIn, oneOf } from './arguments.js';

export const reasoningEffortOption = (): Option =>
  new Option('--reasoning-effort <effort>', 'none, low, high or max (default: max)').argParser(
    oneOf(['none', 'low', 'high', 'max']),
  );

export const thinkingBudgetOption = (): Option =>
  new Option('--thinking-budget <n>', 'close the thought after this many tokens').argParser(integerIn(0));

export const temperatureOption = (): Option =>
  new Option('--temperature <t>', 'sample at this temperature (default: greedy)').argParser(numberIn(0, 2));

export const topPOption = (): Option =>
  new Option('--top-p <p>', 'sample from the likeliest tokens that add up to this share').argParser(numberIn(0, 1));

export const stopOption = (): Option =>
  new Option('--stop <text>', 'end the answer before this text; repeatable').argParser(collect);

function addBias(text: string, earlier: Readonly<Record<number, number>> = {}): Record<number, number> {
  const match = /^\s*(\d+)\s*=(.*)$/.exec(text);
  if (!match) throw new InvalidArgumentError('Give a token id and its bias, such as 42=-100.');
  return { ...earlier, [Number(match[1])]: numberIn(-100, 100)(match[2]) };
}

/** The parsed flags are a `Sampling`. */
export function addSamplingFlags(command: Command): Command {
  return command
    .addOption(temperatureOption())
    .addOption(topPOption())
    .option('--top-k <k>', 'sample from this many of the likeliest tokens', integerIn(0))
    .option('--min-p <p>', 'sample from tokens at least this likely, as a share of the likeliest', numberIn(0, 1))
    .option('--seed <n>', 'makes sampling repeatable', integerIn(Number.MIN_SAFE_INTEGER))
    .option('--presence-penalty <x>', 'subtract this from the logit of each token in the answer', numberIn(-2, 2))
    .option('--frequency-penalty <x>', 'subtract this for each time that the answer has used it', numberIn(-2, 2))
    .option('--repetition-penalty <x>', 'weaken each token of the prompt or answer by this factor', numberIn(0.01))
    .option('--logit-bias <id=bias>', 'add -100 to 100 to a token’s logit; repeatable', addBias);
}
