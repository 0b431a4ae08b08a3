// Carries out `run`: opens an engine, answers the prompt until it ends or Ctrl-C is pressed, and closes the engine.
import { generateAnswers, type AnswerItem } from '../../coordinator/answers.js';
import { describeStats, runStats } from '../../coordinator/run-stats.js';
import { engineOptions } from '../common/engine-flags.js';
import { openEngineShowingProgress, showPrefill } from '../common/engine-progress.js';
import { warn } from '../common/terminal.js';
import { readPrompt, type RunFlags } from './input.js';
import { resultObject, textPrinter } from './output.js';

/** The most of `--n` answers that share a pass. Each takes 465 MB of the device with K3. */
const MAX_PARALLEL = 4;

export async function runOnce(flags: RunFlags): Promise<void> {
  const { tokenizer, prompt } = await readPrompt(flags);
  const parallel = Math.min(flags.n ?? 1, MAX_PARALLEL);
  const engine = await openEngineShowingProgress({ ...engineOptions(flags), parallel });
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort();
  process.once('SIGINT', interrupt);
  const printer = textPrinter();
  const bar = showPrefill(engine);
  try {
    const answers = generateAnswers(engine, tokenizer, prompt, { ...flags, signal: interruption.signal });
    for (const line of engine.info.memoryPlan) warn(line);
    const items: AnswerItem[] = [];
    try {
      for await (const item of answers) {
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
    const stats = runStats(engine, answers.stats[0]);
    const generated = items.filter(({ choice }) => choice === 0).length;
    if (flags.json) process.stdout.write(`${JSON.stringify(resultObject(flags, prompt, items, stats))}\n`);
    if (flags.stats) for (const line of describeStats(stats, prompt.ids.length, generated)) warn(line);
  } finally {
    process.off('SIGINT', interrupt);
    await engine.close();
  }
}
