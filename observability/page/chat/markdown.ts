// Draws the model's Markdown. HTML in it stays text, an image becomes a link, and what is left is sanitised.
import DOMPurify from 'dompurify';
import hljs from 'highlight.js/lib/common';
import { Marked, type Token } from 'marked';
import { make, setChildren } from '../dom.js';
import { copyButton } from '../notices.js';
import { drawMaths, escapeHtml, MATHS_EXTENSIONS } from './maths.js';

// Past these lengths, text is shown plain, so that no answer can freeze the tab.
const MAX_MARKDOWN = 200_000;
const MAX_HIGHLIGHTED = 30_000;

const marked = new Marked({
  breaks: true,
  extensions: MATHS_EXTENSIONS,
  // With no HTML tokens, tags are escaped like any other text.
  tokenizer: {
    html: () => undefined,
    tag(source) {
      const raw = /^<br ?\/?>/i.exec(source)?.[0];
      return raw === undefined
        ? undefined
        : { type: 'html', raw, text: '<br>', inLink: false, inRawBlock: false, block: false };
    },
  },
  renderer: {
    image: ({ href, text }) => `<a href="${escapeHtml(href)}">${escapeHtml(text || href)}</a>`,
    checkbox: ({ checked }) => (checked ? '☑ ' : '☐ '),
    // An answer's headings all lie one level under the page's own.
    heading({ tokens, depth }) {
      return `<h3 class="depth-${depth}">${this.parser.parseInline(tokens)}</h3>`;
    },
  },
});

const sanitised = (html: string): DocumentFragment =>
  DOMPurify.sanitize(html, {
    ALLOWED_TAGS: 'a blockquote br code del em h3 hr li ol p pre span strong table tbody td th thead tr ul'.split(' '),
    ALLOWED_ATTR: ['align', 'class', 'href', 'start', 'title'],
    ADD_URI_SAFE_ATTR: ['align', 'start'],
    ALLOWED_URI_REGEXP: /^(?:https?:\/\/|mailto:)/i,
    ALLOW_DATA_ATTR: false,
    RETURN_DOM_FRAGMENT: true,
  }) ?? new DocumentFragment();

function dressCode(pre: HTMLElement): void {
  const text = pre.textContent.replace(/\n$/, '');
  const language = /^language-(\S+)/.exec(pre.firstElementChild?.className ?? '')?.[1] ?? '';
  const isKnown = hljs.getLanguage(language) !== undefined && text.length <= MAX_HIGHLIGHTED;
  pre.replaceChildren(make('code', '', isKnown ? sanitised(hljs.highlight(text, { language }).value) : text));
  const caption = make(
    'div',
    'row',
    make('span', '', language),
    copyButton('Copy code', () => text),
  );
  const frame = make('div', 'code', caption);
  pre.replaceWith(frame);
  frame.append(pre);
}

function drawBlock(token: Token): HTMLElement {
  const block = make('div', 'block', sanitised(marked.parser([token])));
  for (const link of block.querySelectorAll('a')) Object.assign(link, { target: '_blank', rel: 'noopener noreferrer' });
  block.querySelectorAll('pre').forEach(dressCode);
  block.querySelectorAll<HTMLElement>('.maths').forEach(drawMaths);
  // These may scroll sideways, which the keyboard can do only with the focus on them.
  for (const wide of block.querySelectorAll<HTMLElement>('pre, table, .display')) wide.tabIndex = 0;
  return block;
}

/** Shows a text that grows. Only the blocks that changed are drawn again, so a selection in the others stays. */
export class MarkdownView {
  readonly element = make('div', 'content');
  private text = '';
  private blocks: { raw: string; element: HTMLElement }[] = [];

  show(text: string): void {
    if (text === this.text) return;
    this.text = text;
    this.blocks = this.blocksOf(text) ?? [{ raw: '', element: make('p', 'plain', text) }];
    setChildren(
      this.element,
      this.blocks.map(({ element }) => element),
    );
  }

  private blocksOf(text: string): typeof this.blocks | undefined {
    if (text.length > MAX_MARKDOWN) return undefined;
    try {
      const tokens = marked.lexer(text).filter(({ type }) => type !== 'space' && type !== 'def');
      return tokens.map((token, at) =>
        this.blocks.at(at)?.raw === token.raw ? this.blocks[at] : { raw: token.raw, element: drawBlock(token) },
      );
    } catch {
      return undefined; // Nesting deep enough overflows the stack.
    }
  }
}
