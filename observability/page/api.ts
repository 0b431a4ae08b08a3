// The page's requests to its server, and the API key that they carry.
import { find, setText } from './dom.js';

const KEY_ITEM = 'deltafin-api-key';
let asking: Promise<void> | undefined;

function askForKey(): Promise<void> {
  const dialog = find('#key-dialog', HTMLDialogElement);
  const input = find('#key', HTMLInputElement);
  setText('#key-problem', sessionStorage.getItem(KEY_ITEM) === null ? '' : 'The server refused that key.');
  input.value = '';
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const key = input.value.trim();
      if (input.checkValidity()) sessionStorage.setItem(KEY_ITEM, key);
      asking = undefined;
      resolve();
    };
  });
}

/** The server answered, with an error. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

async function refusalOf(response: Response): Promise<Refusal> {
  const body = (await response.json().catch(() => ({}))) as { error?: { message?: string } };
  return new Refusal(response.status, body.error?.message ?? `The server answered with status ${response.status}.`);
}

/** `timeoutMs` leaves out the time that the user takes to type the key. */
type CallOptions = RequestInit & { readonly timeoutMs?: number };

/** Asks for the key for as long as the server refuses it. Any other error status throws a `Refusal`. */
export async function callServer(path: string, { timeoutMs, ...init }: CallOptions = {}): Promise<Response> {
  for (;;) {
    const key = sessionStorage.getItem(KEY_ITEM);
    const headers = { 'content-type': 'application/json', ...(key === null ? {} : { authorization: `Bearer ${key}` }) };
    const signal = timeoutMs === undefined ? init.signal : AbortSignal.timeout(timeoutMs);
    const response = await fetch(path, { ...init, headers, signal });
    if (response.ok) return response;
    if (response.status !== 401) throw await refusalOf(response);
    await (asking ??= askForKey());
  }
}

export async function getJson<Body>(path: string, options?: CallOptions): Promise<Body> {
  return (await (await callServer(path, options)).json()) as Body;
}

/** The data of each server-sent event. */
export async function* serverEvents(body: NonNullable<Response['body']>): AsyncGenerator<string> {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split('\n');
    unfinished = lines.pop() ?? '';
    for (const line of lines) if (line.startsWith('data: ')) yield line.slice('data: '.length);
  }
}
