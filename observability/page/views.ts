// On a narrow screen the list of chats, the chat and the dashboard take turns. This switches between them.
import { onClick } from './dom.js';

const tabs = [...document.querySelectorAll<HTMLElement>('#views button')];

export function showView(view: string): void {
  document.body.dataset.view = view;
  for (const tab of tabs) tab.ariaPressed = String(tab.dataset.view === view);
}

export function startViews(): void {
  for (const tab of tabs) onClick(tab, () => showView(tab.dataset.view ?? 'chat'));
}
