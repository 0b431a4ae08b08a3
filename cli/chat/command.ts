// `deltafin chat`: a conversation in the terminal.
import type { Command } from 'commander';
import { integerIn } from '../common/arguments.js';
import type { ChatFlags } from './terminal.js';
import { addEngineFlags } from '../common/engine-flags.js';
import { addSamplingFlags, reasoningEffortOption, stopOption, thinkingBudgetOption } from '../common/sampling-flags.js';

export function registerChat(program: Command): void {
  const command = program
    .command('chat')
    .description('talk with the model in the terminal; piped input is one message a line')
    .option('--system <text>', 'a system message')
    .addOption(reasoningEffortOption())
    .addOption(thinkingBudgetOption())
    .addOption(stopOption())
    .option('--max-new <n>', 'the longest answer (default: the remaining context)', integerIn(1))
    .option('--state-dir <dir>', 'keep saved prompt states here, so that they survive a restart')
    .option('--stats', 'print token counts and speed after each answer');
  addEngineFlags(addSamplingFlags(command)).action(async (flags: ChatFlags) => {
    const { chat } = await import('./terminal.js');
    await chat(flags);
  });
}
