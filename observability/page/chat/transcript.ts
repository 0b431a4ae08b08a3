// Shows the open chat's turns, and keeps to their end unless the user has scrolled away.
import { find, setChildren } from '../dom.js';
import { shownTurns } from './chats.js';
import { TurnView } from './turn-view.js';

const pane = find('#transcript-pane', HTMLElement);
let views = new Map<string, TurnView>();
let isAtEnd = true;
let wasHidden = false;

export function drawTranscript(): void {
  const turns = shownTurns();
  const height = pane.scrollHeight;
  // On a phone the pane has no size while another view is shown, and an answer may grow meanwhile.
  if (height > 0 && !wasHidden) isAtEnd = height - pane.scrollTop - pane.clientHeight < 40;
  const hasNewEnd = !views.has(turns.at(-1)?.id ?? '');
  isAtEnd ||= hasNewEnd;
  views = new Map(turns.map((turn) => [turn.id, views.get(turn.id) ?? new TurnView(turn)]));
  const shown = [...views.values()];
  for (const view of shown) view.draw(view === shown.at(-1));
  setChildren(
    find('#transcript', HTMLElement),
    shown.map(({ element }) => element),
  );
  find('#welcome', HTMLElement).hidden = turns.length > 0;
  if (isAtEnd && (hasNewEnd || wasHidden || pane.scrollHeight !== height)) pane.scrollTop = pane.scrollHeight;
  wasHidden = height === 0;
}
