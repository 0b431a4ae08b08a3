// Keeps the tab's title: it shows that an answer is under way, and that one has ended until the user is back.
import { currentChat, isAnswering, listedChats, pathTo, updateChat } from './chats.js';

export function drawTitle(): void {
  const current = currentChat();
  const unread = current?.isUnread ? current : listedChats().find(({ isUnread }) => isUnread);
  const ending = pathTo(unread?.lastTurn).at(-1)?.answer.state === 'failed' ? '✗ Failed' : '✓ Done';
  const parts =
    current && isAnswering(current)
      ? ['Answering…', current.title]
      : unread
        ? [ending, unread.title]
        : [current?.title];
  const title = [...parts, 'deltafin'].filter(Boolean).join(' · ');
  if (document.title !== title) document.title = title;
}

export function startTitle(): void {
  function markRead(): void {
    const chat = currentChat();
    if (chat?.isUnread) updateChat(chat, { isUnread: false });
  }
  for (const type of ['focus', 'pointerdown', 'click', 'keydown']) addEventListener(type, markRead);
}
