// Translates between turns and the Responses API.
import type { Answer, Question, Settings, Turn, Written } from './records.js';

export interface Item {
  readonly id?: string;
  readonly type: string;
  readonly role?: string;
  readonly content?: readonly { readonly type: string; readonly text?: string; readonly image_url?: string }[];
  readonly partial?: boolean;
}

export interface ServerResponse {
  readonly id: string;
  readonly status: keyof typeof STATES;
  readonly output: readonly Item[];
  readonly error: { readonly message: string } | null;
  readonly instructions: string | null;
  readonly reasoning: { readonly effort?: string } | null;
  readonly usage?: {
    readonly input_tokens: number;
    readonly output_tokens: number;
    readonly input_tokens_details: { readonly cached_tokens: number };
  };
}

const STATES = {
  queued: 'queued',
  in_progress: 'running',
  completed: 'done',
  incomplete: 'cut',
  cancelled: 'stopped',
  failed: 'failed',
} as const;

export const IMAGE_MARK = '<image>';

/** As on the command line, images come before the text, or where it says `<image>`. */
function questionItem({ text, images }: Question): Item {
  const pieces = text.split(IMAGE_MARK);
  const marks = Math.min(images.length, pieces.length - 1);
  const texts = [
    ...Array<string>(images.length - marks).fill(''),
    ...pieces.slice(0, marks),
    pieces.slice(marks).join(IMAGE_MARK),
  ];
  const content = texts.flatMap((piece, at) => [
    ...(piece === '' ? [] : [{ type: 'input_text', text: piece }]),
    ...(at < images.length ? [{ type: 'input_image', image_url: images[at] }] : []),
  ]);
  return { type: 'message', role: 'user', content };
}

function answerItems({ reasoning, content }: Written): Item[] {
  const items: Item[] = [];
  if (reasoning) items.push({ type: 'reasoning', content: [{ type: 'reasoning_text', text: reasoning }] });
  if (content) items.push({ type: 'message', role: 'assistant', content: [{ type: 'output_text', text: content }] });
  return items;
}

/** The request for the answer to the last of `path`, which goes on from whatever that answer holds. */
export function requestFor(path: readonly Turn[], { system, temperature, maxTokens }: Settings): object {
  const input = path.flatMap(({ question, answer }) => [questionItem(question), ...answerItems(answer)]);
  return {
    input: input.map((item, at) =>
      at === input.length - 1 && item.role !== 'user' ? { ...item, partial: true } : item,
    ),
    instructions: system || undefined,
    reasoning: { effort: path.at(-1)?.answer.effort },
    temperature,
    max_output_tokens: maxTokens,
    background: true,
  };
}

export function writtenIn(items: readonly Item[]): Written {
  const textOf = (type: string): string =>
    items.flatMap((item) => (item.type === type ? (item.content ?? []).map(({ text }) => text) : [])).join('');
  return { reasoning: textOf('reasoning'), content: textOf('message') };
}

/** A stream replays its response from the start, so shorter text than the answer has is passed over. */
export function takeText(answer: Answer, written: Written): void {
  for (const part of ['reasoning', 'content'] as const) {
    const text = (answer.before?.[part] ?? '') + written[part];
    if (text.length >= answer[part].length) answer[part] = text;
  }
}

export function takeResponse(answer: Answer, { id, status, output, error, usage }: ServerResponse): void {
  takeText(answer, writtenIn(output));
  answer.responseId = id;
  answer.state = STATES[status];
  answer.error = error?.message;
  answer.usage = usage && {
    prompt: usage.input_tokens,
    reused: usage.input_tokens_details.cached_tokens,
    generated: usage.output_tokens,
  };
}
