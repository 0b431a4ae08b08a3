// Carries out `score`: checks the whole input, loads the model, scores every line and prints the total.
import { checkTopScores } from '../../coordinator/request.js';
import { batchTokensFor, perplexityOf, scoreDocuments } from '../../coordinator/scoring/documents.js';
import type { Engine } from '../../coordinator/types.js';
import { readConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { messageOf, UserError } from '../../support/errors.js';
import { keepHeapsSmall } from '../../support/small-heaps.js';
import { sum } from '../../support/units.js';
import { engineOptions, type EngineFlags } from '../common/engine-flags.js';
import { openEngineShowingProgress } from '../common/engine-progress.js';
import { progressBar, warn } from '../common/terminal.js';
import { InputFile, type InputSize } from './input.js';
import { ScoreWriter } from './output.js';

export interface ScoreFlags extends EngineFlags {
  readonly out: string;
  readonly logprobs?: number;
}

/** Returns the line that states the total. */
async function scoreAll(
  engine: Engine,
  input: InputFile,
  { tokens, longest }: InputSize,
  writer: ScoreWriter,
  { logprobs }: ScoreFlags,
): Promise<string> {
  const { context, memoryPlan, modelRoot } = engine.info;
  // The context is known only now. Checking again finds the line that is too long, before any is scored.
  if (longest >= context) await input.check(context);
  for (const line of memoryPlan) warn(line);
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort(new UserError('interrupted'));
  process.once('SIGINT', interrupt);
  const bar = progressBar('scoring', (count) => String(Math.round(count)));
  engine.events.on('layer', ({ layer, rows }) => {
    bar.update(engine.status().counters.prefilledTokens + (rows * (layer + 1)) / engine.info.layers, tokens);
  });
  const startedAt = performance.now();
  let logprob = 0;
  const batchTokens = batchTokensFor(expertGeometry(readConfig(modelRoot)));
  const options = { logprobs, signal: interruption.signal };
  try {
    for await (const score of scoreDocuments(engine, input.documents(context), options, batchTokens)) {
      await writer.write(score);
      logprob += sum(score.tokenLogprobs.map((value) => value ?? 0));
    }
  } catch (error) {
    if (writer.lines === 0) throw error;
    throw new UserError(`${messageOf(error)}; the first ${writer.lines} scores are in ${writer.partPath}`, {
      cause: error,
    });
  } finally {
    bar.stop();
    process.off('SIGINT', interrupt);
  }
  await writer.finish();
  const seconds = (performance.now() - startedAt) / 1000;
  warn(`${tokens} tokens in ${seconds.toFixed(2)} s (${(tokens / seconds).toFixed(2)} a second)`);
  const scored = tokens - writer.lines;
  const perplexity = perplexityOf(logprob, scored)?.toFixed(4) ?? 'undefined';
  return `perplexity ${perplexity}, log-probability ${logprob.toFixed(4)}, scored tokens ${scored}, documents ${writer.lines}`;
}

export async function scoreFile(file: string, flags: ScoreFlags): Promise<void> {
  keepHeapsSmall();
  const { root } = resolveInstall(flags);
  const { vocabulary, maxPositions } = readConfig(root);
  checkTopScores('--logprobs', flags.logprobs, vocabulary);
  const input = new InputFile(file, Tokenizer.open(root), vocabulary);
  const size = await input.check(flags.context ?? maxPositions);
  const writer = new ScoreWriter(flags.out);
  try {
    await writer.open();
    // Nothing is generated, so a drafter would only take memory.
    const engine = await openEngineShowingProgress({ ...engineOptions(flags), draft: 'off' });
    process.stdout.write(`${await scoreAll(engine, input, size, writer, flags).finally(() => engine.close())}\n`);
  } finally {
    await writer.close();
  }
}
