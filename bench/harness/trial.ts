// One cold generation: loads the engine and answers the prompt.
import { Readable } from 'node:stream';
import { startEngine } from '../../coordinator/engine.js';
import { checkOptions } from '../../coordinator/engine-options.js';
import { openModelSource } from '../../setup/open/model-source.js';
import { commandPrompt, type Prompt } from '../../coordinator/prompt.js';
import { streamReply } from '../../coordinator/reply.js';
import { checkPrompt } from '../../coordinator/request.js';
import type { Engine, EngineOptions } from '../../coordinator/types.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { timeGeneration } from './generation.js';
import type { TrialResult } from './phases.js';

export interface Question {
  readonly prompt: string;
  /** In place of `prompt`. */
  readonly promptIds?: readonly number[];
  readonly chat?: boolean;
  readonly reasoningEffort?: string;
  readonly maxNew: number;
}

export interface TrialOrder {
  readonly options: EngineOptions;
  readonly monitoring: boolean;
  readonly question: Question;
}

const SCRAPE_MILLISECONDS = 1000;

/** Keeps the server's engine metrics, and renders them as often as an eager Prometheus would. */
async function monitor(engine: Engine): Promise<void> {
  const { Registry } = await import('prom-client');
  const { addEngineMetrics } = await import('../../observability/engine-metrics.js');
  const registry = new Registry();
  addEngineMetrics(registry, engine);
  setInterval(() => void registry.metrics(), SCRAPE_MILLISECONDS).unref();
}

async function textOf(ids: readonly number[], tokenizer: Tokenizer, { reply }: Prompt): Promise<string> {
  const finishOf = (id: number): 'stop' | 'length' => (tokenizer.stopIds.includes(id) ? 'stop' : 'length');
  const tokens = ids.map((id, at) => ({ id, finish: at === ids.length - 1 ? finishOf(id) : undefined }));
  let text = '';
  for await (const { content } of streamReply(Readable.from(tokens), tokenizer, reply)) text += content;
  return text;
}

/** For a process of its own: the load is timed from the process's start. */
export async function runTrial(order: TrialOrder, onWarning: (message: string) => void): Promise<TrialResult> {
  const { options, monitoring, question } = order;
  checkOptions(options);
  // Without its heat profile, a trial neither learns from the last one nor teaches the user's cache.
  const source = { ...(await openModelSource(options, onWarning)), heatProfile: undefined };
  const { root, config } = source.checkpoint;
  const tokenizer = Tokenizer.open(root);
  const prompt = commandPrompt(tokenizer, question.promptIds ?? question.prompt, question);
  checkPrompt(prompt.ids, config.vocabulary, options.context ?? Infinity);

  const engine = await startEngine(source, { ...options, onWarning });
  try {
    if (monitoring) await monitor(engine);
    const { setting, trial } = await timeGeneration(
      { engine, source, loadSeconds: performance.now() / 1000 },
      { promptIds: prompt.ids, maxNew: question.maxNew },
    );
    return { setting, trial: { ...trial, text: await textOf(trial.ids, tokenizer, prompt) } };
  } finally {
    await engine.close();
  }
}
