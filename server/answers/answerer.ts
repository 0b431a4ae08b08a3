// Admits a prepared request to the queue, writes all its choices into a sink, and counts how it ended.
import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import type { GeneratedToken } from '../../coordinator/types.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { RequestMetrics } from '../../observability/request-metrics.js';
import { messageOf } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import type { Work } from '../preparation/prepared-request.js';
import { Choice, type ChoiceParts } from './choice.js';
import { Echo } from './echo.js';
import { acceptedTokens } from './prediction.js';
import type { RequestQueue, Ticket } from './queue.js';
import type { ReasoningMemory } from './reasoning-memory.js';
import { CANCELLED, joined, type AnswerSink, type Step, type Usage } from './steps.js';

export interface AnswererParts extends Omit<ChoiceParts, 'echo'> {
  readonly queue: RequestQueue;
  readonly reasoning: ReasoningMemory;
  readonly metrics: RequestMetrics;
  readonly onWarning: (message: string) => void;
}

export interface Question {
  readonly work: Work;
  /** `performance.now()` when the request arrived. */
  readonly arrivedAt: number;
  readonly signal: AbortSignal;
  /** For each choice, the tokens that an earlier process had written. Such a request is never refused. */
  readonly resumeFrom?: readonly (readonly GeneratedToken[])[];
}

/** Writes an admitted request's answer. It must be called. A failure goes to the sink, and does not reject. */
export type Answering = (sink: AnswerSink) => Promise<void>;

function predictionUsage(
  choices: readonly Choice[],
  predicted: Uint32Array,
  tokenizer: Tokenizer,
): Usage['prediction'] {
  // The content is encoded anew, because K3 may spell the same text with other tokens.
  const answers = choices.map(({ items }) => tokenizer.encode(joined(items, 'content'), false));
  const accepted = sum(answers.map((answer) => acceptedTokens(predicted, answer)));
  return { accepted, rejected: choices.length * predicted.length - accepted };
}

function usageOf(choices: readonly Choice[], { prediction }: Work, tokenizer: Tokenizer): Usage {
  const onePerPrompt = choices.filter(({ sample }) => sample === 0);
  return {
    promptTokens: sum(onePerPrompt.map(({ prompt }) => prompt.ids.length)),
    cachedTokens: sum(onePerPrompt.map(({ cachedTokens }) => cachedTokens)),
    outputTokens: sum(choices.map(({ items }) => items.length)),
    reasoningTokens: sum(choices.map(({ items }) => items.findLastIndex((item) => item.reasoning !== '') + 1)),
    ...(prediction && { prediction: predictionUsage(choices, prediction, tokenizer) }),
  };
}

export class Answerer {
  constructor(private readonly parts: AnswererParts) {}

  /** Throws a 429 when the queue is full, unless the memo holds the whole answer. */
  admit(question: Question): Answering {
    const { work, signal, resumeFrom } = question;
    signal.throwIfAborted();
    const { engine, tokenizer, memo } = this.parts;
    const parts = { engine, tokenizer, memo, echo: work.echo ? new Echo(engine, tokenizer, work) : undefined };
    const count = work.prompts.length * work.samples;
    const choices = Array.from({ length: count }, (_, index) => new Choice(parts, work, index, resumeFrom?.[index]));
    if (choices.every((choice) => choice.written.isFinished)) return (sink) => this.answer(question, choices, sink);
    if (!resumeFrom) this.parts.queue.checkRoom();
    const ticket = this.parts.queue.join(signal);
    return (sink) => this.answer(question, choices, sink, ticket);
  }

  private async answer(question: Question, choices: Choice[], sink: AnswerSink, ticket?: Ticket): Promise<void> {
    const { metrics, reasoning, tokenizer, onWarning } = this.parts;
    const stopWaiting = metrics.queueWait.startTimer();
    const turn = ticket?.turn.then((mayRun) => {
      if (!mayRun) return;
      stopWaiting();
      sink.begin?.();
    });
    try {
      const last = await this.writeChoices(question, choices, sink, turn).finally(() => ticket?.leave());
      for (const { items } of choices) reasoning.remember(question.work.historyKey, items);
      metrics.count(choices.some((choice) => choice.usedEngine) ? 'completed' : 'memo');
      sink.push({ ...last, usage: usageOf(choices, question.work, tokenizer) });
    } catch (error) {
      const isCancelled = question.signal.aborted;
      if (!isCancelled) onWarning(`a request failed: ${messageOf(error)}`);
      metrics.count(isCancelled ? 'cancelled' : 'failed');
      sink.fail(isCancelled ? CANCELLED : { status: 500, message: messageOf(error) });
    }
  }

  /** Pushes every step but the last one, which it returns once all the choices have stopped. */
  private async writeChoices(
    question: Question,
    choices: Choice[],
    sink: AnswerSink,
    turn?: Promise<void>,
  ): Promise<Step> {
    const { engine, metrics } = this.parts;
    // The first failure stops the other choices too.
    const stop = new AbortController();
    const onAbort = (): void => stop.abort(question.signal.reason);
    question.signal.addEventListener('abort', onAbort);
    setMaxListeners(0, stop.signal);

    let [isFirst, unfinished] = [true, choices.length];
    let last: Step | undefined;
    function relay(step: Step): void {
      if (isFirst) metrics.firstToken.observe((performance.now() - question.arrivedAt) / 1000);
      isFirst = false;
      if (step.finishReason && --unfinished === 0) last = step;
      else sink.push(step);
    }

    // A prompt's further samples wait for its first token, by when its state is saved and need not be prefilled again.
    const prefilled = new Map<object, Promise<void>>();
    async function write(choice: Choice): Promise<void> {
      const firstSample = prefilled.get(choice.prompt);
      let onPrefilled = (): void => undefined;
      if (!firstSample) prefilled.set(choice.prompt, new Promise((resolve) => (onPrefilled = resolve)));
      try {
        await choice.write(
          stop.signal,
          () => Promise.all([turn, firstSample]),
          (step) => {
            if (choice.usedEngine) onPrefilled();
            relay(step);
          },
        );
      } catch (error) {
        stop.abort(error);
      }
      onPrefilled();
    }

    // The limit lets other requests into the engine between this one's choices.
    await pLimit(engine.info.parallel).map(choices, write);
    question.signal.removeEventListener('abort', onAbort);
    if (last) return last;
    throw stop.signal.reason;
  }
}
