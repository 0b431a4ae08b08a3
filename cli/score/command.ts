// `deltafin score`: the log-probabilities and perplexity of given texts.
import type { Command } from 'commander';
import { integerIn } from '../common/arguments.js';
import { addEngineFlags } from '../common/engine-flags.js';
import type { ScoreFlags } from './score-file.js';

export function registerScore(program: Command): void {
  const command = program
    .command('score')
    .description('write the log-probability of every token of each line, and print the perplexity')
    .argument('<file>', 'a text file, or JSON Lines of {"text"}, {"ids"} or {"messages"}')
    .requiredOption('--out <file>', 'where to write the scores, as JSON Lines')
    .option('--logprobs <k>', 'also write the k likeliest tokens at each position', integerIn(0));
  addEngineFlags(command).action(async (file: string, flags: ScoreFlags) => {
    const { scoreFile } = await import('./score-file.js');
    await scoreFile(file, flags);
  });
}
