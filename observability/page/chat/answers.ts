// Runs answers as background responses, and follows each one until it ends, across reloads and lost connections.
import { callServer, getJson, Refusal, serverEvents } from '../api.js';
import { sleep } from '../dom.js';
import { announce, notify } from '../notices.js';
import { addTurn, allTurns, changed, chatOf, currentSettings, pathTo, saveTurn, updateChat } from './chats.js';
import { hasText, isUnderWay, type Answer, type Question, type Turn } from './records.js';
import { requestFor, takeResponse, takeText, type ServerResponse } from './responses.js';

const POLL_MS = 1000;
const SAVE_MS = 5000;
// A connection that died while a phone slept reports no error, but its keep-alives stop.
const SILENCE_MS = 30_000;
// A browser opens six connections to a server for all its tabs. Further answers are polled.
const MAX_STREAMS = 2;

const followed = new Set<string>();
const stoppedEarly = new Set<string>();
let streams = 0;

export const ENDINGS: Partial<Record<Answer['state'], string>> = {
  cut: 'Cut off at the token limit.',
  stopped: 'Stopped.',
  failed: 'Failed.',
};

function finish(turn: Turn): void {
  const { state, error, content } = turn.answer;
  const chat = chatOf(turn);
  saveTurn(turn);
  if (chat && state !== 'stopped') updateChat(chat, { isUnread: true });
  announce(error ?? ENDINGS[state] ?? `The answer is done. ${content.slice(0, 500)}`);
}

function fail(turn: Turn, error: string): void {
  Object.assign(turn.answer, { state: 'failed', error });
  finish(turn);
}

/** Another tab may have continued the turn meanwhile, with a new response. */
const awaits = ({ answer }: Turn, id: string): boolean => answer.responseId === id && isUnderWay(answer);

function update(turn: Turn, response: ServerResponse): void {
  if (!awaits(turn, response.id)) return;
  takeResponse(turn.answer, response);
  if (isUnderWay(turn.answer)) changed();
  else finish(turn);
}

async function stream(turn: Turn, id: string): Promise<void> {
  const hangUp = new AbortController();
  const written = { reasoning: '', content: '' };
  let [heardAt, savedAt] = [Date.now(), 0];
  const watchdog = setInterval(() => Date.now() - heardAt > SILENCE_MS && hangUp.abort(), POLL_MS);
  streams++;
  try {
    const { body } = await callServer(`v1/responses/${id}?stream=true`, { signal: hangUp.signal });
    for await (const data of body ? serverEvents(body) : []) {
      heardAt = Date.now();
      if (!awaits(turn, id)) return;
      const { type, delta, response } = JSON.parse(data) as { type: string; delta?: string; response?: ServerResponse };
      if (response && response.status !== 'queued') update(turn, response);
      if (delta === undefined) continue;
      if (type === 'response.reasoning_text.delta') written.reasoning += delta;
      if (type === 'response.output_text.delta') written.content += delta;
      takeText(turn.answer, written);
      changed();
      if (heardAt - savedAt < SAVE_MS) continue;
      savedAt = heardAt;
      saveTurn(turn);
    }
  } finally {
    streams--;
    clearInterval(watchdog);
    hangUp.abort();
  }
}

async function follow(turn: Turn, id: string): Promise<void> {
  followed.add(id);
  while (awaits(turn, id)) {
    try {
      update(turn, await getJson(`v1/responses/${id}`, { timeoutMs: SILENCE_MS }));
      if (turn.answer.state === 'running' && streams < MAX_STREAMS) await stream(turn, id);
    } catch (error) {
      // Any other error may pass, and the answer may be running all the while.
      if (error instanceof Refusal && error.status === 404 && awaits(turn, id)) {
        fail(turn, 'The server no longer has this answer. With --state-dir, answers outlive a restart.');
      }
    }
    if (awaits(turn, id)) await sleep(POLL_MS);
  }
  followed.delete(id);
}

/** Picks up every answer that is under way and not yet followed. */
export function followAnswers(): void {
  for (const turn of allTurns()) {
    const id = turn.answer.responseId;
    if (id !== undefined && isUnderWay(turn.answer) && !followed.has(id)) void follow(turn, id);
  }
}

export async function stopAnswer(turn: Turn): Promise<void> {
  const id = turn.answer.responseId;
  if (id === undefined) return void stoppedEarly.add(turn.id);
  try {
    update(turn, await getJson(`v1/responses/${id}/cancel`, { method: 'POST' }));
  } catch {
    notify('The server could not be asked to stop. Try again once it is back.');
  }
}

async function request(turn: Turn): Promise<void> {
  const body = JSON.stringify(requestFor(pathTo(turn.id), currentSettings()));
  announce('Sent. Waiting for the answer.');
  stoppedEarly.delete(turn.id);
  try {
    const { id } = await getJson<ServerResponse>('v1/responses', { method: 'POST', body });
    Object.assign(turn.answer, { responseId: id, state: 'queued' });
    saveTurn(turn);
    if (stoppedEarly.delete(turn.id)) await stopAnswer(turn);
  } catch (error) {
    fail(turn, error instanceof Refusal ? error.message : 'The server could not be reached.');
  }
}

const unwritten = (): Answer => ({ state: 'sending', effort: currentSettings().effort, reasoning: '', content: '' });

/** Asks `question` after the turn `parent` of the open chat. */
export function ask(parent: string | undefined, question: Question): void {
  void request(addTurn(parent, question, unwritten()));
}

export function continueAnswer(turn: Turn): void {
  const { reasoning, content, effort } = turn.answer;
  const before = { reasoning, content };
  turn.answer = hasText(before) ? { state: 'sending', effort, ...before, before } : unwritten();
  saveTurn(turn);
  void request(turn);
}

/** An answer that holds any text is kept, as an earlier version. */
export function retry(turn: Turn): void {
  if (hasText(turn.answer)) ask(turn.parent, turn.question);
  else continueAnswer(turn);
}
