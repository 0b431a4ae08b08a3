// Groups an answer's steps into blocks: a stretch of reasoning, a stretch of text, or one tool call. They are the
// output items of OpenAI's Responses and the content blocks of Anthropic's Messages.
import type { ToolCall } from '../../coordinator/reply.js';
import type { Step } from '../answers/steps.js';

export interface TextBlock {
  readonly type: 'reasoning' | 'content';
  readonly index: number;
  /** It grows while the block is open. */
  text: string;
}

export interface CallBlock {
  readonly type: 'call';
  readonly index: number;
  readonly call: ToolCall;
}

export type Block = TextBlock | CallBlock;

/** How an API spells each change. A call arrives whole. */
export interface BlockSpelling<Event> {
  open(block: TextBlock): Event[];
  grow(block: TextBlock, text: string, step: Step): Event[];
  close(block: TextBlock, isCutShort: boolean): Event[];
  call(block: CallBlock): Event[];
}

export class Blocks<Event> {
  readonly all: Block[] = [];
  private open?: TextBlock;

  constructor(private readonly spelling: BlockSpelling<Event>) {}

  push(step: Step): Event[] {
    return [
      ...this.addText('reasoning', step),
      ...this.addText('content', step),
      ...step.toolCalls.flatMap((call) => this.addCall(call)),
      ...(step.finishReason ? this.close(step.finishReason === 'length') : []),
    ];
  }

  /** Closes the open block, if there is one. */
  close(isCutShort = false): Event[] {
    const block = this.open;
    this.open = undefined;
    return block ? this.spelling.close(block, isCutShort) : [];
  }

  private addText(type: TextBlock['type'], step: Step): Event[] {
    if (step[type] === '') return [];
    const events: Event[] = [];
    if (this.open?.type !== type) {
      events.push(...this.close());
      this.open = { type, index: this.all.length, text: '' };
      this.all.push(this.open);
      events.push(...this.spelling.open(this.open));
    }
    this.open.text += step[type];
    return [...events, ...this.spelling.grow(this.open, step[type], step)];
  }

  private addCall(call: ToolCall): Event[] {
    const closing = this.close();
    const block: CallBlock = { type: 'call', index: this.all.length, call };
    this.all.push(block);
    return [...closing, ...this.spelling.call(block)];
  }
}

/** A call's arguments as an object, or undefined when the model wrote something else. */
export function argumentsObject({ arguments: text }: ToolCall): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === 'object' && value !== null && !Array.isArray(value) ? { ...value } : undefined;
  } catch {
    return undefined;
  }
}
