// Answers one request of a batch exactly as the server would, and keeps its tokens in the checkpoint meanwhile.
import { Registry } from 'prom-client';
import type { Engine } from '../../coordinator/types.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { RequestMetrics } from '../../observability/request-metrics.js';
import { Answerer } from '../answers/answerer.js';
import { ResponseMemo } from '../answers/memo.js';
import { RequestQueue } from '../answers/queue.js';
import { ReasoningMemory } from '../answers/reasoning-memory.js';
import type { Refusal } from '../api-error.js';
import { answerHead, type Api } from '../apis/api.js';
import type { PreparedRequest, Work } from '../preparation/prepared-request.js';
import type { Checkpoint } from './checkpoint.js';

export class LineAnswerer {
  /** The tokens that this process has generated. */
  newTokens = 0;
  private readonly tokenizer: Tokenizer;
  private readonly answerer: Answerer;

  constructor(
    engine: Engine,
    private readonly model: string,
    private readonly checkpoint: Checkpoint,
    private readonly signal: AbortSignal,
  ) {
    this.tokenizer = Tokenizer.open(engine.info.modelRoot);
    // The batch limits how many requests are open, and reports their failures itself.
    const queue = new RequestQueue(Infinity, 0);
    this.answerer = new Answerer({
      engine,
      tokenizer: this.tokenizer,
      queue,
      memo: new ResponseMemo(0, 0),
      reasoning: new ReasoningMemory(),
      metrics: new RequestMetrics(new Registry(), () => queue.status()),
      onWarning: () => undefined,
    });
  }

  /** Gives the response's JSON text, or the reason why the answer failed. */
  async answer(id: string, api: Api<unknown>, request: PreparedRequest<unknown>): Promise<string | Refusal> {
    const { checkpoint, signal } = this;
    const { work } = request;
    const events = api.events(answerHead(request, this.model), this.tokenizer);
    const resumeFrom = this.savedTokens(id, work);
    const stepsSeen = resumeFrom.map(() => 0);
    const saved = resumeFrom.map(({ length }) => length);
    let failure: Refusal | undefined;
    await this.answerer.admit({ work, arrivedAt: performance.now(), signal, resumeFrom })({
      push: (step) => {
        events.step(step);
        if (step.isEcho || stepsSeen[step.choice]++ < saved[step.choice]) return;
        this.newTokens++;
        checkpoint.add(id, step.choice, step.token);
      },
      fail: (refusal) => (failure = refusal),
    });
    return failure ?? events.whole();
  }

  private savedTokens(id: string, work: Work): ReturnType<Checkpoint['tokensOf']>[] {
    const { prompts, samples } = work;
    const saved = Array.from({ length: prompts.length * samples }, (_, choice) => this.checkpoint.tokensOf(id, choice));
    // The context depends on free memory, so it may have shrunk since those tokens were written.
    const fits = saved.every(
      (tokens, choice) =>
        tokens.length === 0 || tokens.at(-1)?.finish || tokens.length < prompts[Math.floor(choice / samples)].maxNew,
    );
    if (fits) return saved;
    this.checkpoint.restart(id);
    return saved.map(() => []);
  }
}
