// `deltafin bench grammar`: what enforced output costs with a model's vocabulary.
import type { Command } from 'commander';
import { integerIn } from '../common/arguments.js';

async function grammar(flags: { modelRoot?: string; rounds: number; json?: boolean }): Promise<void> {
  const { benchGrammar, describeGrammarBench } = await import('../../bench/grammar/grammar.js');
  const { resolveInstall } = await import('../../setup/open/resolve.js');
  const result = await benchGrammar(resolveInstall({ modelRoot: flags.modelRoot }).root, flags.rounds);
  console.log(flags.json ? JSON.stringify(result) : describeGrammarBench(result));
}

export function registerBenchGrammar(bench: Command): void {
  bench
    .command('grammar')
    .description('time compiling schemas, and masking tokens by them')
    .option('--model-root <dir>', 'the model; only its tokenizer files are needed')
    .option('--rounds <n>', 'times to walk through each answer', integerIn(1, 1000), 5)
    .option('--json', 'print one JSON object; times are seconds')
    .action(grammar);
}
