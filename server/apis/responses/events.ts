// Spells an answer as a response object, or as its numbered stream of events. The same steps always give the same
// events, so a stored response is streamed again by spelling its steps again.
import type { Response, ResponseStatus, ResponseUsage } from 'openai/resources/responses/responses';
import type { Tokenizer } from '../../../model/tokenizer.js';
import { CANCELLED, type Step, type Usage } from '../../answers/steps.js';
import type { Refusal } from '../../api-error.js';
import type { AnswerEvents, AnswerHead, ServerEvent } from '../api.js';
import { Blocks } from '../blocks.js';
import { responseId } from './ids.js';
import { OutputItems, type ItemEvent } from './items.js';
import type { ResponsesWire } from './parse.js';

/** The SDKs work `output_text` out by themselves. */
export type ResponseObject = Omit<Response, 'output_text'>;

interface StatusEvent {
  readonly type: Extract<ItemEvent, { response: unknown }>['type'];
  readonly response: ResponseObject;
}

const spellUsage = (usage: Usage): ResponseUsage => ({
  input_tokens: usage.promptTokens,
  input_tokens_details: { cached_tokens: usage.cachedTokens, cache_write_tokens: 0 },
  output_tokens: usage.outputTokens,
  output_tokens_details: { reasoning_tokens: usage.reasoningTokens },
  total_tokens: usage.promptTokens + usage.outputTokens,
});

export class ResponseEvents implements AnswerEvents {
  private readonly items: OutputItems;
  private readonly blocks: Blocks<ItemEvent>;
  private status: ResponseStatus = 'in_progress';
  private error: Response['error'] = null;
  private usage?: ResponseUsage;
  private lastNumber = -1;

  /** Events up to number `startingAfter` are left out. */
  constructor(
    private readonly head: AnswerHead<ResponsesWire>,
    tokenizer: Tokenizer,
    private readonly startingAfter = -1,
  ) {
    this.items = new OutputItems(head, tokenizer);
    this.blocks = new Blocks(this.items);
  }

  start(): ServerEvent[] {
    const response = this.response();
    const created = this.head.wire.settings.background ? { ...response, status: 'queued' as const } : response;
    return this.numbered([
      { type: 'response.created', response: created },
      { type: 'response.in_progress', response },
    ]);
  }

  step(step: Step): ServerEvent[] {
    const events = this.blocks.push(step);
    if (!step.usage) return this.numbered(events);
    this.usage = spellUsage(step.usage);
    this.status = step.finishReason === 'length' ? 'incomplete' : 'completed';
    return this.numbered([...events, { type: `response.${this.status}`, response: this.response() }]);
  }

  /** The API has no event for a cancellation, so `response.incomplete` carries that status. */
  fail({ code, message }: Refusal): ServerEvent[] {
    const events = this.blocks.close(true);
    const isCancelled = code === CANCELLED.code;
    this.status = isCancelled ? 'cancelled' : 'failed';
    this.error = isCancelled ? null : { code: 'server_error', message };
    const type = isCancelled ? 'response.incomplete' : 'response.failed';
    return this.numbered([...events, { type, response: this.response() }]);
  }

  /** It takes no number of its own, so that every reader of a response sees the same numbers. */
  keepAlive(): ServerEvent {
    return { name: 'keepalive', data: { type: 'keepalive', sequence_number: this.lastNumber } };
  }

  whole(): string {
    return JSON.stringify(this.response());
  }

  response(): ResponseObject {
    const { id, createdAt, model, wire } = this.head;
    const { status, error, usage } = this;
    return {
      id: responseId(id),
      object: 'response',
      created_at: createdAt,
      model,
      status,
      error,
      incomplete_details: status === 'incomplete' ? { reason: 'max_output_tokens' } : null,
      output: this.items.all(),
      usage,
      ...wire.settings,
    };
  }

  private numbered(events: readonly (ItemEvent | StatusEvent)[]): ServerEvent[] {
    return events.flatMap((event) =>
      ++this.lastNumber > this.startingAfter
        ? { name: event.type, data: { ...event, sequence_number: this.lastNumber } }
        : [],
    );
  }
}

export const responseEvents = (head: AnswerHead<ResponsesWire>, tokenizer: Tokenizer): AnswerEvents =>
  new ResponseEvents(head, tokenizer);
