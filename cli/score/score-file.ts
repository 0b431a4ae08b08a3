// Carries out `score`: checks the whole input, loads the model, scores every line that is left and prints the total.
import { checkTopScores } from '../../coordinator/request.js';
import {
  batchTokensFor,
  perplexityOf,
  scoreDocuments,
  type ScoreOptions,
} from '../../coordinator/scoring/documents.js';
import type { Engine } from '../../coordinator/types.js';
import { readConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { messageOf, UserError } from '../../support/errors.js';
import { keepHeapsSmall } from '../../support/small-heaps.js';
import { engineOptions, type EngineFlags } from '../common/engine-flags.js';
import { openEngineShowingProgress } from '../common/engine-progress.js';
import { progressBar, warn } from '../common/terminal.js';
import { readEarlierScores, type EarlierScores } from './earlier.js';
import { InputFile, type InputSize } from './input.js';
import { lineOf, ScoreWriter, type Totals } from './output.js';

export interface ScoreFlags extends EngineFlags {
  readonly out: string;
  readonly logprobs?: number;
}

interface Job {
  readonly input: InputFile;
  readonly size: InputSize;
  readonly earlier: EarlierScores;
  readonly writer: ScoreWriter;
}

/** The documents that have no score yet, after the witness if there is one. */
async function* pending({ input, earlier }: Job, context: number): AsyncGenerator<readonly number[]> {
  let skipped = earlier.totals.documents;
  if (earlier.witness) yield earlier.witness.ids;
  for await (const ids of input.documents(context)) if (skipped-- <= 0) yield ids;
}

/** Adds the new scores to the earlier totals. Returns false, having written nothing, if the witness's score has changed. */
async function writeScores(engine: Engine, job: Job, options: ScoreOptions): Promise<boolean> {
  const { context, modelRoot } = engine.info;
  const batchTokens = batchTokensFor(expertGeometry(readConfig(modelRoot)));
  let { witness } = job.earlier;
  for await (const score of scoreDocuments(engine, pending(job, context), options, batchTokens)) {
    if (!witness) {
      job.writer.write(score);
      job.earlier.totals.add(score.tokenLogprobs);
    } else if (lineOf(score) !== witness.line) return false;
    witness = undefined;
  }
  return true;
}

async function scoreAll(engine: Engine, job: Job, { logprobs }: ScoreFlags): Promise<void> {
  const { input, size, earlier, writer } = job;
  const { totals } = earlier;
  const { context, memoryPlan, layers } = engine.info;
  // The context is known only now. Checking again finds the line that is too long, before any is scored.
  if (size.longest >= context) await input.check(context);
  for (const line of memoryPlan) warn(line);
  if (totals.documents > 0) warn(`going on after the ${totals.documents} scores in ${writer.partPath}`);
  const tokens = size.tokens - totals.tokens + (earlier.witness?.ids.length ?? 0);
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort(new UserError('interrupted'));
  process.once('SIGINT', interrupt);
  const bar = progressBar('scoring', (count) => String(Math.round(count)));
  engine.events.on('layer', ({ layer, rows }) => {
    bar.update(engine.status().counters.prefilledTokens + (rows * (layer + 1)) / layers, tokens);
  });
  const startedAt = performance.now();
  const isSameScorer = await writeScores(engine, job, { logprobs, signal: interruption.signal })
    .catch((error: unknown) => {
      if (totals.documents === 0) throw error;
      const kept = `the same command goes on after the ${totals.documents} scores in ${writer.partPath}`;
      throw new UserError(`${messageOf(error)}; ${kept}`, { cause: error });
    })
    .finally(() => {
      bar.stop();
      process.off('SIGINT', interrupt);
    });
  if (!isSameScorer) {
    const remedy = 'use the same again, or delete it';
    throw new UserError(`${writer.partPath} was begun with another model, device or --logprobs; ${remedy}`);
  }
  await writer.finish();
  const seconds = (performance.now() - startedAt) / 1000;
  warn(`${tokens} tokens in ${seconds.toFixed(2)} s (${(tokens / seconds).toFixed(2)} a second)`);
}

function describeTotals({ documents, tokens, logprob }: Totals): string {
  const scored = tokens - documents;
  const perplexity = perplexityOf(logprob, scored)?.toFixed(4) ?? 'undefined';
  return `perplexity ${perplexity}, log-probability ${logprob.toFixed(4)}, scored tokens ${scored}, documents ${documents}`;
}

export async function scoreFile(file: string, flags: ScoreFlags): Promise<void> {
  keepHeapsSmall();
  const { root } = resolveInstall(flags);
  const { vocabulary, maxPositions } = readConfig(root);
  checkTopScores('--logprobs', flags.logprobs, vocabulary);
  const input = new InputFile(file, Tokenizer.open(root), vocabulary);
  const context = flags.context ?? maxPositions;
  const size = await input.check(context);
  const writer = new ScoreWriter(flags.out);
  const earlier = await readEarlierScores(writer.partPath, input.documents(context));
  try {
    writer.open(earlier.bytes);
    // Nothing is generated, so a drafter would only take memory.
    const engine = await openEngineShowingProgress({ ...engineOptions(flags), draft: 'off' });
    await scoreAll(engine, { input, size, earlier, writer }, flags).finally(() => engine.close());
    process.stdout.write(`${describeTotals(earlier.totals)}\n`);
  } finally {
    await writer.close();
  }
}
