// Holds the chats and which one is open. Every change is saved, and passed on to this browser's other tabs.
import { callServer } from '../api.js';
import { readRecords, writeRecords, type Records } from './database.js';
import { isUnderWay, newId, type Answer, type Chat, type Question, type Settings, type Turn } from './records.js';

const TITLE_LENGTH = 60;
const UNDO_MS = 10 * 60_000;

const chats = new Map<string, Chat>();
const turns = new Map<string, Turn>();
const listeners: (() => void)[] = [];
const otherTabs = new BroadcastChannel('deltafin-chats');
let openId: string | undefined;
let newChatSettings: Settings = { system: '', effort: 'low' };

export const onChatsChanged = (listener: () => void): void => void listeners.push(listener);
export const changed = (): void => listeners.forEach((listener) => listener());

export const allTurns = (): Turn[] => [...turns.values()].sort((a, b) => a.createdAt - b.createdAt);
export const turnsOf = (chatId: string): Turn[] => allTurns().filter(({ chat }) => chat === chatId);
export const versionsOf = (turn: Turn): Turn[] => turnsOf(turn.chat).filter(({ parent }) => parent === turn.parent);
export const chatOf = (turn: Turn): Chat | undefined => chats.get(turn.chat);
export const isAnswering = (chat: Chat): boolean => turnsOf(chat.id).some(({ answer }) => isUnderWay(answer));

/** Newest first. */
export const listedChats = (): Chat[] =>
  [...chats.values()].filter(({ deletedAt }) => !deletedAt).sort((a, b) => b.updatedAt - a.updatedAt);

/** A new chat has no record until its first question. */
export const currentChat = (): Chat | undefined => listedChats().find(({ id }) => id === openId);
export const currentSettings = (): Settings => currentChat()?.settings ?? newChatSettings;
export const shownTurns = (): Turn[] => pathTo(currentChat()?.lastTurn);

/** The turns from the first of a chat to this one. */
export function pathTo(turnId: string | undefined): Turn[] {
  const path: Turn[] = [];
  for (let turn = turns.get(turnId ?? ''); turn; turn = turns.get(turn.parent ?? '')) path.push(turn);
  return path.reverse();
}

function apply(records: Records, action: 'put' | 'delete'): void {
  if (action === 'delete') {
    for (const { id } of records.chats) chats.delete(id);
    for (const { id } of records.turns) turns.delete(id);
  } else {
    // Views hold on to these objects, so they are updated in place.
    for (const chat of records.chats) chats.set(chat.id, Object.assign(chats.get(chat.id) ?? chat, chat));
    for (const turn of records.turns) turns.set(turn.id, Object.assign(turns.get(turn.id) ?? turn, turn));
  }
  changed();
}

function commit(records: Records, action: 'put' | 'delete' = 'put'): void {
  void writeRecords(records, action);
  otherTabs.postMessage([records, action]);
  apply(records, action);
}

export function updateChat(chat: Chat, changes: Partial<Chat>): void {
  commit({ chats: [Object.assign(chat, changes)], turns: [] });
}

export function saveTurn(turn: Turn): void {
  if (chatOf(turn)) commit({ chats: [], turns: [turn] });
}

export function openChat(chat: Chat | undefined): void {
  newChatSettings = currentSettings();
  openId = chat?.id;
  history.replaceState(null, '', `#${openId ?? 'new'}`);
  changed();
}

export function changeSettings(settings: Settings): void {
  const chat = currentChat();
  newChatSettings = settings;
  if (chat) updateChat(chat, { settings });
  else changed();
}

/** Adds a turn to the open chat, and shows it. */
export function addTurn(parent: string | undefined, question: Question, answer: Answer): Turn {
  const title = Array.from(question.text.trim().slice(0, 200).replace(/\s+/g, ' ')).slice(0, TITLE_LENGTH).join('');
  const now = Date.now();
  const chat = currentChat() ?? { id: newId(), title: title || 'Image', updatedAt: now, settings: newChatSettings };
  const turn = { id: newId(), chat: chat.id, parent, createdAt: now, question, answer };
  commit({ chats: [Object.assign(chat, { updatedAt: now, lastTurn: turn.id })], turns: [turn] });
  openChat(chat);
  return turn;
}

/** Shows this version of a turn, with the newest turns that follow from it. */
export function showVersion(turn: Turn): void {
  const next = turnsOf(turn.chat).findLast(({ parent }) => parent === turn.id);
  const chat = chatOf(turn);
  if (next) showVersion(next);
  else if (chat) updateChat(chat, { lastTurn: turn.id });
}

/** Removes a deleted chat for good, and asks the server to forget its answers. */
export function purgeChat(chat: Chat): void {
  if (!chat.deletedAt) return;
  const own = turnsOf(chat.id);
  commit({ chats: [chat], turns: own }, 'delete');
  for (const id of own.flatMap(({ answer }) => answer.responseId ?? [])) {
    callServer(`v1/responses/${id}`, { method: 'DELETE' }).catch(() => undefined);
  }
}

export async function loadChats(): Promise<void> {
  const records = await readRecords();
  for (const { answer } of records.turns.filter((turn) => turn.answer.state === 'sending')) {
    Object.assign(answer, { state: 'failed', error: 'The page was closed before the server took the question.' });
  }
  apply(records, 'put');
  newChatSettings = listedChats().at(0)?.settings ?? newChatSettings;
  otherTabs.onmessage = ({ data }: MessageEvent<Parameters<typeof apply>>) => apply(...data);
  for (const chat of records.chats) if (Date.now() - (chat.deletedAt ?? Infinity) > UNDO_MS) purgeChat(chat);
}
