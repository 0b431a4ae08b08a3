// The list of chats: it opens, exports and deletes them, and starts a new one.
import { button, find, make, onClick, setChildren, setText } from '../dom.js';
import { notify } from '../notices.js';
import { showView } from '../views.js';
import { stopAnswer } from './answers.js';
import { currentChat, isAnswering, listedChats, openChat, purgeChat, turnsOf, updateChat } from './chats.js';
import { exportAllChats, exportChat } from './export.js';
import { isUnderWay, type Chat } from './records.js';

let rows = new Map<Chat, ReturnType<typeof rowFor>>();

function show(chat: Chat | undefined): void {
  openChat(chat);
  showView('chat');
  find(chat ? '#transcript-pane' : '#message', HTMLElement).focus();
}

function remove(chat: Chat): void {
  for (const turn of turnsOf(chat.id)) if (isUnderWay(turn.answer)) void stopAnswer(turn);
  updateChat(chat, { deletedAt: Date.now() });
  const undo = (): void => updateChat(chat, { deletedAt: undefined });
  notify(`Deleted “${chat.title}”.`, { undo, onDismiss: () => purgeChat(chat) });
}

function rowFor(chat: Chat): Record<'element' | 'opener' | 'state', HTMLElement> {
  const [opener, state] = [button('', () => show(chat)), make('small', '')];
  opener.append(make('span', 'title', chat.title), state);
  const exporter = button('↓', () => exportChat(chat), `Export “${chat.title}”`);
  const remover = button('×', () => remove(chat), `Delete “${chat.title}”`);
  return { element: make('li', '', opener, exporter, remover), opener, state };
}

const DATES = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' });

export function drawChatList(): void {
  const current = currentChat();
  rows = new Map(listedChats().map((chat) => [chat, rows.get(chat) ?? rowFor(chat)]));
  for (const [chat, { opener, state }] of rows) {
    const news = isAnswering(chat) ? 'Answering…' : chat.isUnread && chat !== current ? 'New answer' : undefined;
    opener.ariaCurrent = String(chat === current);
    state.className = news ? 'news' : '';
    setText(state, news ?? DATES.format(chat.updatedAt));
  }
  setChildren(
    find('#chat-list', HTMLElement),
    [...rows.values()].map(({ element }) => element),
  );
  find('#export-all', HTMLElement).hidden = rows.size === 0;
}

export function startChatList(): void {
  onClick('#new-chat', () => show(undefined));
  onClick('#export-all', exportAllChats);
}
