// The chat box: one conversation, streamed from the server's own chat route.
import { callServer, serverEvents } from './api.js';
import { find, make } from './dom.js';

interface Message {
  readonly role: 'user' | 'assistant';
  content: string;
  reasoning_content?: string;
}

interface Chunk {
  readonly error?: { readonly message: string };
  readonly choices?: readonly { readonly delta: Partial<Message> }[];
  readonly usage?: {
    readonly prompt_tokens: number;
    readonly completion_tokens: number;
    readonly prompt_tokens_details: { readonly cached_tokens: number };
  } | null;
}

const transcript = find('#transcript', HTMLElement);
const composer = find('#composer', HTMLFormElement);
const messageBox = find('#message', HTMLTextAreaElement);
const sendButton = find('#send', HTMLButtonElement);
let conversation: Message[] = [];
let answering: AbortController | undefined;

async function* chatChunks(messages: readonly Message[], signal: AbortSignal): AsyncGenerator<Chunk> {
  const body = JSON.stringify({
    messages,
    reasoning_effort: find('#effort', HTMLSelectElement).value,
    stream: true,
    stream_options: { include_usage: true },
  });
  const response = await callServer('v1/chat/completions', { method: 'POST', body, signal });
  if (!response.ok || !response.body) yield (await response.json()) as Chunk;
  else for await (const data of serverEvents(response.body)) yield JSON.parse(data) as Chunk;
}

function usageNote({ prompt_tokens, completion_tokens, prompt_tokens_details }: NonNullable<Chunk['usage']>): string {
  return `${prompt_tokens} prompt tokens, ${prompt_tokens_details.cached_tokens} reused · ${completion_tokens} generated`;
}

/** A turn joins the conversation only once it has been answered. */
async function ask(question: string, signal: AbortSignal): Promise<void> {
  const [reasoning, content, note] = [make('p', 'reasoning'), make('p', 'content'), make('p', 'note', 'Waiting…')];
  transcript.append(make('li', 'user', question), make('li', 'assistant', reasoning, content, note));
  transcript.scrollTop = transcript.scrollHeight;
  const messages: Message[] = [...conversation, { role: 'user', content: question }];
  try {
    for await (const { error, choices, usage } of chatChunks(messages, signal)) {
      if (error) throw new Error(error.message);
      const isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
      const delta = choices?.at(0)?.delta;
      if (delta?.reasoning_content) reasoning.append(delta.reasoning_content);
      if (delta?.content) content.append(delta.content);
      if (delta?.reasoning_content ?? delta?.content) note.textContent = '';
      if (usage) note.textContent = usageNote(usage);
      if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
    }
    const answer = { content: content.textContent, reasoning_content: reasoning.textContent };
    conversation = [...messages, { role: 'assistant', ...answer }];
  } catch (error) {
    note.textContent = signal.aborted ? 'Stopped.' : error instanceof Error ? error.message : String(error);
    note.classList.toggle('problem', !signal.aborted);
  }
}

async function send(): Promise<void> {
  const question = messageBox.value;
  if (question.trim() === '') return;
  messageBox.value = '';
  answering = new AbortController();
  sendButton.textContent = 'Stop';
  await ask(question, answering.signal);
  answering = undefined;
  sendButton.textContent = 'Send';
}

export function startChatBox(): void {
  composer.addEventListener('submit', (event) => {
    event.preventDefault();
    if (answering) answering.abort();
    else void send();
  });
  messageBox.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!answering) composer.requestSubmit();
  });
  find('#new-chat', HTMLElement).addEventListener('click', () => {
    answering?.abort();
    conversation = [];
    transcript.replaceChildren();
  });
}
