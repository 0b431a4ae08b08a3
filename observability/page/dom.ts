// Finds and makes the page's elements. All text goes in as text, never as markup.

export function find<Found extends Element>(selector: string, kind: new () => Found): Found {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** Leaves equal text alone, so that a selection stays and a screen reader does not repeat it. */
export function setText(target: string | HTMLElement, text: string): void {
  const element = typeof target === 'string' ? find(target, HTMLElement) : target;
  if (element.textContent !== text) element.textContent = text;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** The second click of a double click is dropped, since the first may have put another button under the pointer. */
export function onClick(target: string | HTMLElement, action: () => unknown): void {
  const element = typeof target === 'string' ? find(target, HTMLElement) : target;
  element.addEventListener('click', ({ detail }) => {
    if (detail <= 1) action();
  });
}

/** `label` names a button whose text is only a symbol. */
export function button(text: string, action: () => unknown, label?: string): HTMLButtonElement {
  const element = make('button', 'quiet', text);
  element.type = 'button';
  if (label !== undefined) element.ariaLabel = element.title = label;
  onClick(element, action);
  return element;
}

/** Like `replaceChildren`, but a child that stays is not moved, so it keeps its focus and scroll position. */
export function setChildren(parent: Element, children: readonly Element[]): void {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  for (const [at, child] of children.entries()) {
    if (parent.children.item(at) !== child) parent.insertBefore(child, parent.children.item(at));
  }
}

export const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));
