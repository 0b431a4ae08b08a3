// Turns one assistant turn's ids into reasoning, content and tool calls as they arrive.
// The model strays from its grammar, so every sequence of ids has a meaning and nothing here throws.
import { randomBytes } from 'node:crypto';
import type { Tokenizer } from '../tokenizer.js';
import { TagScanner, type Piece, type Tag } from './tag-scanner.js';

export interface ToolCall {
  /** The call's position in the turn, from 0. */
  readonly index: number;
  readonly id: string;
  readonly name: string;
  readonly arguments: string;
}

export type OutputDelta =
  { readonly kind: 'reasoning' | 'content'; readonly text: string } | ({ readonly kind: 'toolCall' } & ToolCall);

export type FinishReason = 'stop' | 'length' | 'tool_calls';

/** A state is named after the element that is open. `between` is inside the message but in none of its parts. */
type State = 'think' | 'response' | 'between' | 'tools' | 'call' | 'argument' | 'over';

interface Value {
  readonly tag: Tag;
  text: string;
}

/** Valid JSON is passed on as written: parsing and rewriting it would damage big integers and key order. */
function memberValue({ tag, text }: Value): string {
  if ((tag.attributes.get('type') ?? 'string') === 'string') return JSON.stringify(text);
  try {
    JSON.parse(text);
    return text.trim();
  } catch {
    return JSON.stringify(text);
  }
}

function argumentsOf(values: readonly Value[]): string {
  const whole = values.findLast(({ tag }) => tag.name === 'json');
  if (whole) return whole.text;
  const members = values.flatMap((value) => {
    const key = value.tag.attributes.get('key');
    return key === undefined ? [] : `${JSON.stringify(key)}:${memberValue(value)}`;
  });
  return `{${members.join(',')}}`;
}

export class OutputParser {
  readonly #scanner: TagScanner;
  #state: State;
  #callName = '';
  #values: Value[] = [];
  #calls = 0;
  #reasoning = '';
  #hasContent = false;
  #deltas: OutputDelta[] = [];

  /** `thinking` says whether the prompt ends inside the `think` element. */
  constructor(tokenizer: Tokenizer, thinking: boolean) {
    this.#scanner = new TagScanner(tokenizer);
    this.#state = thinking ? 'think' : 'response';
  }

  /** True once the model has closed its message or stopped. Later ids are ignored. */
  get isOver(): boolean {
    return this.#state === 'over';
  }

  get finishReason(): FinishReason {
    if (!this.isOver) return 'length';
    return this.#calls > 0 ? 'tool_calls' : 'stop';
  }

  /** Holds back only a tag's header, an unfinished character or an unfinished call. */
  push(id: number): OutputDelta[] {
    return this.#consume(this.#scanner.push(id));
  }

  /** A call that is still open is dropped, so that no client runs half a command. */
  end(): OutputDelta[] {
    return this.#consume(this.#scanner.end());
  }

  get #inCall(): boolean {
    return this.#state === 'call' || this.#state === 'argument';
  }

  #consume(pieces: readonly Piece[]): OutputDelta[] {
    this.#deltas = [];
    for (const piece of pieces) {
      if (this.isOver) break;
      if (piece.kind === 'text') this.#text(piece.text);
      else if (piece.kind === 'stop') this.#state = 'over';
      else if (piece.kind === 'open') this.#open(piece);
      else this.#close(piece.name || this.#state);
    }
    return this.#deltas;
  }

  #text(text: string): void {
    if (this.#state === 'between') {
      text = text.replace(/^[ \t\r\n]+/, '');
      if (text !== '') this.#state = 'response';
    }
    if (this.#state === 'think') this.#addReasoning(text);
    else if (this.#state === 'response') this.#addContent(text);
    else if (this.#state === 'argument') this.#values[this.#values.length - 1].text += text;
  }

  #addReasoning(text: string): void {
    this.#reasoning += text;
    this.#deltas.push({ kind: 'reasoning', text });
  }

  #addContent(text: string): void {
    this.#hasContent = true;
    this.#deltas.push({ kind: 'content', text });
  }

  /** Closing `response` inside `think` shows that the model wrote its answer there, so that text is the content too. */
  #answerInsideThink(): void {
    if (!this.#hasContent && this.#reasoning !== '') this.#addContent(this.#reasoning);
    this.#state = 'between';
  }

  #open(tag: Tag): void {
    const { name } = tag;
    if (name === 'think' || name === 'response' || name === 'tools') {
      this.#endCall(name);
    } else if (name === 'call') {
      this.#endCall(name);
      this.#callName = tag.attributes.get('tool') ?? '';
      this.#values = [];
    } else if ((name === 'argument' || name === 'json') && this.#inCall) {
      this.#values.push({ tag, text: '' });
      this.#state = 'argument';
    }
  }

  #close(name: string): void {
    const state = this.#state;
    if (name === 'message') this.#endCall('over');
    else if ((name === 'argument' || name === 'json') && state === 'argument') this.#state = 'call';
    else if (name === 'call' && this.#inCall) this.#endCall('tools');
    else if (name === 'tools' && (this.#inCall || state === 'tools')) this.#endCall('between');
    else if ((name === 'think' || name === 'response') && state === name) this.#state = 'between';
    else if (name === 'response' && state === 'think') this.#answerInsideThink();
  }

  #endCall(next: State): void {
    if (this.#inCall && this.#callName !== '') {
      this.#deltas.push({
        kind: 'toolCall',
        index: this.#calls++,
        id: `call_${randomBytes(12).toString('hex')}`,
        name: this.#callName,
        arguments: argumentsOf(this.#values),
      });
    }
    this.#state = next;
  }
}
