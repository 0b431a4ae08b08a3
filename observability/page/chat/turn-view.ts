// Shows one turn: the question, the folded thinking, the answer, how it stands and what can be done with it.
import { formatDuration } from '../../../support/units.js';
import { percentOf } from '../../live-snapshot.js';
import { prefillProgress, server } from '../connection.js';
import { button, find, make, setChildren, setText } from '../dom.js';
import { announce, copyButton } from '../notices.js';
import { ask, continueAnswer, ENDINGS, retry, stopAnswer } from './answers.js';
import { showVersion, versionsOf } from './chats.js';
import { thumbnail } from './images.js';
import { linkTo } from './links.js';
import { MarkdownView } from './markdown.js';
import { hasText, isUnderWay, type Answer, type Turn } from './records.js';

const count = (value: number): string => value.toLocaleString('en');

function waitingNote(): string {
  const prefill = prefillProgress();
  if (!prefill) return 'Waiting for the first token…';
  const eta = prefill.secondsLeft === undefined ? '' : ` · first token in about ${formatDuration(prefill.secondsLeft)}`;
  return `Reading the prompt: ${percentOf(prefill.fraction, 1)} of ${count(prefill.tokens)} tokens${eta}`;
}

function noteOn(answer: Answer): string {
  const { state, error, usage, before, reasoning, content } = answer;
  if (!isUnderWay(answer)) {
    const used =
      usage &&
      `${count(usage.prompt)} prompt tokens, ${count(usage.reused)} reused · ${count(usage.generated)} generated`;
    return [ENDINGS[state], error, used].filter(Boolean).join(' ');
  }
  if (server.isStale) return 'The server is not answering. The page will pick this up when it is back.';
  if (state === 'sending') return 'Sending…';
  if (state === 'queued') return 'Waiting in the queue…';
  if (reasoning === (before?.reasoning ?? '') && content === (before?.content ?? '')) return waitingNote();
  return `${content ? 'Writing' : 'Thinking'}… You can close this tab and come back.`;
}

/** For an action whose own button is about to go, which would drop the focus. */
const leaving = (action: () => unknown) => (): void => {
  action();
  find('#transcript-pane', HTMLElement).focus({ preventScroll: true });
};

export class TurnView {
  readonly element: HTMLElement;
  private readonly asked: HTMLElement;
  private readonly questionActions = make('div', 'actions');
  private readonly reasoning = make('p', 'reasoning');
  private readonly lastThought = make('span', 'last-thought');
  private readonly thinking = make('details', '', make('summary', '', 'Thinking', this.lastThought), this.reasoning);
  private readonly markdown = new MarkdownView();
  private readonly note = make('p', 'note');
  private readonly actions = make('div', 'actions');
  private readonly version = make('span', 'version');
  private readonly buttons = {
    edit: button('Edit', () => this.edit()),
    earlier: button(
      '‹',
      leaving(() => this.step(-1)),
      'Earlier version',
    ),
    later: button(
      '›',
      leaving(() => this.step(1)),
      'Later version',
    ),
    stop: button(
      'Stop',
      leaving(() => stopAnswer(this.turn)),
    ),
    continue: button(
      'Continue',
      leaving(() => continueAnswer(this.turn)),
    ),
    retry: button(
      'Retry',
      leaving(() => retry(this.turn)),
    ),
    copy: copyButton('Copy', () => this.turn.answer.content),
    link: copyButton('Copy link', () => linkTo(this.turn.answer.responseId ?? '')),
  };

  constructor(private readonly turn: Turn) {
    const { text, images } = turn.question;
    const bubble = make('div', 'user', ...images.map(thumbnail), make('p', '', text));
    this.asked = make('div', 'asked', make('h2', 'unseen', 'You'), bubble, this.questionActions);
    const parts = [make('h2', 'unseen', 'Answer'), this.thinking, this.markdown.element, this.note, this.actions];
    this.element = make('li', '', this.asked, make('div', 'assistant', ...parts));
    this.lastThought.ariaHidden = 'true';
    this.buttons.stop.className = this.buttons.continue.className = '';
  }

  draw(isLast: boolean): void {
    const { turn, buttons } = this;
    const { state, reasoning, content, responseId } = turn.answer;
    const isOver = !isUnderWay(turn.answer);
    this.element.dataset.state = state;
    this.thinking.hidden = reasoning === '';
    // Appending keeps a selection in the thought.
    if (!reasoning.startsWith(this.reasoning.textContent)) this.reasoning.replaceChildren();
    const added = reasoning.slice(this.reasoning.textContent.length);
    if (added) this.reasoning.append(added);
    setText(this.lastThought, isOver || content ? '' : reasoning.slice(-48).replace(/\s+/g, ' '));
    this.markdown.show(content);
    setText(this.note, noteOn(turn.answer));

    const versions = versionsOf(turn);
    const place = versions.indexOf(turn);
    setText(this.version, `${place + 1} of ${versions.length}`);
    buttons.earlier.disabled = place === 0;
    buttons.later.disabled = place === versions.length - 1;
    const switcher = versions.length > 1 ? [buttons.earlier, this.version, buttons.later] : [];
    setChildren(this.questionActions, [...switcher, buttons.edit]);
    const offered = [
      !isOver && buttons.stop,
      isOver && isLast && state !== 'done' && hasText(turn.answer) && buttons.continue,
      isOver && buttons.retry,
      content !== '' && buttons.copy,
      isLast && responseId !== undefined && buttons.link,
    ];
    setChildren(
      this.actions,
      offered.filter((action) => action !== false),
    );
  }

  private step(by: number): void {
    const versions = versionsOf(this.turn);
    const place = versions.indexOf(this.turn) + by;
    showVersion(versions[place]);
    announce(`Version ${place + 1} of ${versions.length}.`);
  }

  private edit(): void {
    const { turn } = this;
    const box = Object.assign(make('textarea', ''), {
      value: turn.question.text,
      rows: 3,
      ariaLabel: 'Edited message',
    });
    const close = (): void => {
      editor.replaceWith(this.asked);
      this.buttons.edit.focus();
    };
    const send = leaving(() => {
      if (box.value.trim() === '' && turn.question.images.length === 0) return;
      close();
      if (isUnderWay(turn.answer)) void stopAnswer(turn);
      ask(turn.parent, { ...turn.question, text: box.value });
    });
    const editor = make(
      'div',
      'editor',
      box,
      make('div', 'actions', button('Cancel', close), button('Ask again', send)),
    );
    box.addEventListener('keydown', ({ key }) => key === 'Escape' && close());
    this.asked.replaceWith(editor);
    box.focus();
  }
}
