// Tells the user things: aloud to a screen reader, or in a bar that stays until it is dismissed.
import { button, find, make } from './dom.js';

export function announce(text: string): void {
  find('#announcer', HTMLElement).replaceChildren(make('p', '', text));
}

interface Choices {
  readonly undo?: () => void;
  readonly onDismiss?: () => void;
}

/** Without choices, a notice that is showing already is not repeated. */
export function notify(text: string, { undo, onDismiss }: Choices = {}): void {
  const notices = find('#notices', HTMLElement);
  if (!undo && [...notices.querySelectorAll('span')].some(({ textContent }) => textContent === text)) return;
  const notice = make('div', 'notice', make('span', '', text));
  const closing = (action?: () => void) => (): void => {
    notice.remove();
    action?.();
    find('#message', HTMLElement).focus();
  };
  if (undo) notice.append(button('Undo', closing(undo)));
  notice.append(button('×', closing(onDismiss), 'Dismiss'));
  notices.append(notice);
  if (undo) notice.querySelector('button')?.focus();
}

/** Browsers give the clipboard API only to HTTPS and localhost, and a phone usually reaches the server by plain HTTP. */
async function copy(text: string): Promise<void> {
  if (isSecureContext) return navigator.clipboard.writeText(text);
  const fill = (event: ClipboardEvent): void => {
    event.clipboardData?.setData('text/plain', text);
    event.preventDefault();
  };
  document.addEventListener('copy', fill, { once: true });
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- It is the only way over plain HTTP.
  const isCopied = document.execCommand('copy');
  document.removeEventListener('copy', fill);
  if (!isCopied) throw new Error('the browser refused to copy');
}

export function copyButton(caption: string, text: () => string): HTMLButtonElement {
  const onCopied = (): void => {
    element.textContent = 'Copied';
    announce('Copied.');
    setTimeout(() => (element.textContent = caption), 1500);
  };
  const element = button(caption, () => copy(text()).then(onCopied, () => notify('The browser refused to copy.')));
  return element;
}
