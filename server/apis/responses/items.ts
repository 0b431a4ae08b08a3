// Spells an answer's blocks as the output items of a response, and each change to them as stream events.
import type * as OpenAi from 'openai/resources/responses/responses';
import type { Tokenizer } from '../../../model/tokenizer.js';
import type { Step } from '../../answers/steps.js';
import type { AnswerHead } from '../api.js';
import { argumentsObject, type BlockSpelling, type CallBlock, type TextBlock } from '../blocks.js';
import { scoredTokens, type ScoredToken } from '../openai/logprobs.js';
import { sealReasoning } from '../sealed-reasoning.js';
import { callId, itemId } from './ids.js';
import type { ResponsesWire } from './parse.js';

type Unnumbered<Event> = Event extends unknown ? Omit<Event, 'sequence_number'> : never;
export type ItemEvent = Unnumbered<OpenAi.ResponseStreamEvent>;

type Status = 'in_progress' | 'completed' | 'incomplete';

export class OutputItems implements BlockSpelling<ItemEvent> {
  private readonly finished: OpenAi.ResponseOutputItem[] = [];
  private growing?: TextBlock;
  private logprobs: ScoredToken[] = [];

  constructor(
    private readonly head: AnswerHead<ResponsesWire>,
    private readonly tokenizer: Tokenizer,
  ) {}

  /** The items so far, the unfinished one included. */
  all(): OpenAi.ResponseOutputItem[] {
    return this.growing ? [...this.finished, this.textItem(this.growing, 'in_progress')] : [...this.finished];
  }

  open(block: TextBlock): ItemEvent[] {
    this.growing = block;
    this.logprobs = [];
    const item = { ...this.textItem(block, 'in_progress'), content: [] };
    return [
      { type: 'response.output_item.added', output_index: block.index, item },
      { type: 'response.content_part.added', ...this.placeOf(block), part: this.partOf(block) },
    ];
  }

  grow(block: TextBlock, delta: string, step: Step): ItemEvent[] {
    if (block.type === 'reasoning') return [{ type: 'response.reasoning_text.delta', ...this.placeOf(block), delta }];
    const logprobs = scoredTokens(this.tokenizer, [step]);
    this.logprobs.push(...logprobs);
    return [{ type: 'response.output_text.delta', ...this.placeOf(block), delta, logprobs }];
  }

  close(block: TextBlock, isCutShort: boolean): ItemEvent[] {
    this.growing = undefined;
    const whole = { ...this.placeOf(block), text: block.text };
    return [
      block.type === 'reasoning'
        ? { type: 'response.reasoning_text.done', ...whole }
        : { type: 'response.output_text.done', ...whole, logprobs: this.logprobs },
      { type: 'response.content_part.done', ...this.placeOf(block), part: this.partOf(block) },
      this.finish(this.textItem(block, isCutShort ? 'incomplete' : 'completed')),
    ];
  }

  call({ index, call }: CallBlock): ItemEvent[] {
    const alias = this.head.wire.aliases.find(({ shownAs }) => shownAs === call.name);
    const id = itemId(alias?.isCustom ? 'ctc' : 'fc', this.head.id, index);
    const name = alias?.name ?? call.name;
    const identity = { id, call_id: callId(this.head.id, index), name, namespace: alias?.namespace };
    const place = { item_id: id, output_index: index };
    if (alias?.isCustom) {
      const given = argumentsObject(call)?.input;
      const input = typeof given === 'string' ? given : call.arguments;
      const item = { type: 'custom_tool_call', ...identity, input } as const;
      return [
        { type: 'response.output_item.added', output_index: index, item: { ...item, input: '' } },
        { type: 'response.custom_tool_call_input.delta', ...place, delta: input },
        { type: 'response.custom_tool_call_input.done', ...place, input },
        this.finish(Object.assign({ status: 'completed' }, item)),
      ];
    }
    const item = { type: 'function_call', ...identity, arguments: '', status: 'in_progress' } as const;
    return [
      { type: 'response.output_item.added', output_index: index, item },
      { type: 'response.function_call_arguments.delta', ...place, delta: call.arguments },
      { type: 'response.function_call_arguments.done', ...place, name, arguments: call.arguments },
      this.finish({ ...item, arguments: call.arguments, status: 'completed' }),
    ];
  }

  private finish(item: OpenAi.ResponseOutputItem): ItemEvent {
    return { type: 'response.output_item.done', output_index: this.finished.push(item) - 1, item };
  }

  private idOf({ type, index }: TextBlock): string {
    return itemId(type === 'reasoning' ? 'rs' : 'msg', this.head.id, index);
  }

  private placeOf(block: TextBlock): { item_id: string; output_index: number; content_index: number } {
    return { item_id: this.idOf(block), output_index: block.index, content_index: 0 };
  }

  private outputText({ text }: TextBlock): OpenAi.ResponseOutputText {
    return { type: 'output_text', text, annotations: [], logprobs: [...this.logprobs] };
  }

  private partOf(block: TextBlock): OpenAi.ResponseContentPartAddedEvent['part'] {
    return block.type === 'reasoning' ? { type: 'reasoning_text', text: block.text } : this.outputText(block);
  }

  private textItem(block: TextBlock, status: Status): OpenAi.ResponseOutputMessage | OpenAi.ResponseReasoningItem {
    const [id, { text }] = [this.idOf(block), block];
    if (block.type === 'content') {
      return { type: 'message', id, status, role: 'assistant', content: [this.outputText(block)] };
    }
    const sealed = this.head.wire.sealsReasoning && status !== 'in_progress' ? sealReasoning(text) : undefined;
    const content = [{ type: 'reasoning_text', text } as const];
    return { type: 'reasoning', id, status, summary: [], content, encrypted_content: sealed };
  }
}
