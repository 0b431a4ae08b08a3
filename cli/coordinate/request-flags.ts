// Declares the flags that say how an API request is read, which the server and batches share.
import type { Command } from 'commander';
import { collect, integerIn } from '../common/arguments.js';
import {
  reasoningEffortOption,
  temperatureOption,
  thinkingBudgetOption,
  topPOption,
} from '../common/sampling-flags.js';

export const addRequestFlags = (command: Command): Command =>
  command
    .option('--model-name <name>', 'a model id to answer to, the first being the one listed; repeatable', collect)
    .option('--max-tokens <n>', 'the longest answer', integerIn(1), 1_000_000)
    .addOption(temperatureOption())
    .addOption(topPOption())
    .addOption(reasoningEffortOption())
    .addOption(thinkingBudgetOption());
