// Finds TeX in Markdown, and draws it as MathML, which browsers set without a downloaded font.
import type { TokenizerAndRendererExtension } from 'marked';
import temml from 'temml';

const DISPLAY = /^(?:\$\$([^]+?)\$\$|\\\[([^]+?)\\\])/;
// As in Pandoc, "$5 and $10" is no formula: the dollars must hug it, and no digit may follow.
const INLINE = /^(?:\$(?!\s)((?:\\.|[^\\$\n`])+?)(?<!\s)\$(?!\d)|\\\(([^]+?)\\\))/;

export const escapeHtml = (text: string): string => text.replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`);

function extension(name: string, level: 'block' | 'inline', pattern: RegExp): TokenizerAndRendererExtension {
  const opening = level === 'block' ? /(?<=\n)(?:\$\$|\\\[)/ : /\$|\\[([]/;
  return {
    name,
    level,
    start: (source) => opening.exec(source)?.index,
    tokenizer(source) {
      const match = pattern.exec(source);
      return match ? { type: name, raw: match[0], text: match.slice(1).join('') } : undefined;
    },
    renderer: ({ text }) => `<span class="maths ${name}">${escapeHtml(String(text))}</span>`,
  };
}

/** These leave each formula as the text of a `.maths` element, for `drawMaths`. */
export const MATHS_EXTENSIONS = [
  extension(
    'display',
    'block',
    new RegExp(`${DISPLAY.source.replaceAll('[^]', '(?:(?!\\$\\$|\\\\\\])[^])')} *(?=\n|$)`),
  ),
  extension('display', 'inline', DISPLAY),
  extension('inline', 'inline', INLINE),
];

/** TeX that does not parse stays as it was written. */
export function drawMaths(element: HTMLElement): void {
  const tex = element.textContent;
  const displayMode = element.classList.contains('display');
  try {
    temml.render(tex, element, { displayMode, throwOnError: true, trust: false, maxSize: [20, 200] });
    // \label and \ref make ids and links, which could stand in for the page's own.
    for (const node of element.querySelectorAll('[id], [href]'))
      for (const name of ['id', 'href']) node.removeAttribute(name);
  } catch {
    element.textContent = tex;
  }
}

/** Chromium draws bars, boxes and strokes only with Temml's styles. Their one font is left out, since the page loads nothing. */
export function adoptMathsStyles(css: string): void {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css.replace(/@font-face \{[^}]*\}/g, ''));
  document.adoptedStyleSheets = [sheet];
}
