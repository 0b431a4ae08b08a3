// One self-contained HTML page of tables and static charts, with no script. All text is escaped here.
import { escapeMarkup } from '../markup.js';
import { parseHTML, Plot } from './libraries.bundle.js';

/** Markup that is safe to embed. */
export interface Html {
  readonly html: string;
}

/** Told apart with any kind of colour blindness. */
export const PALETTE = ['#0072b2', '#e69f00', '#009e73', '#cc79a7', '#56b4e9', '#d55e00', '#8c8c8c'];

/** A chart is drawn at both widths, since scaling one down for a phone would shrink its text too. */
const CHART_WIDTHS = { wide: 860, narrow: 350 };

/** On a phone, a table with more columns shows each row as a paragraph of named figures. */
const MOST_COLUMNS = 4;
/** A cell of up to this many characters, such as a figure with its unit, stays on one line. */
const LONGEST_UNBROKEN = 12;

const STYLE = `
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 880px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: 0.2rem; }
h2 { font-size: 1.1rem; margin: 2.2rem 0 0.2rem; }
p { margin: 0.3rem 0 0.8rem; }
svg { max-width: 100%; height: auto; }
.narrow { display: none; }
.narrow svg { width: 100%; max-width: 460px; }
@media (max-width: 892px) { .wide { display: none; } .narrow { display: block; } }
.table { overflow-x: auto; margin: 0.6rem 0; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3rem 0.6rem; text-align: right; border-bottom: 1px solid var(--faint); }
th:first-child, td:first-child { text-align: left; }
td { white-space: nowrap; }
td.long { white-space: normal; overflow-wrap: anywhere; min-width: 6em; }
@media (max-width: 700px) {
  table { font-size: 13px; }
  th, td { padding: 0.3rem 0.4rem; }
  .stacks thead { position: absolute; clip-path: inset(50%); width: 1px; overflow: hidden; }
  .stacks tbody tr { display: flex; flex-wrap: wrap; padding: 0.3rem 0; border-bottom: 1px solid var(--faint); }
  .stacks td { padding: 0 0.4rem; border: 0; text-align: left; }
  .stacks td:first-child { flex-basis: 100%; font-weight: 600; }
  .stacks td + td::before { content: attr(data-column) ' '; opacity: 0.7; }
  .stacks td:empty { display: none; }
}
.legend span { display: inline-block; margin-right: 1.2rem; }
.legend i { display: inline-block; width: 0.8em; height: 0.8em; margin-right: 0.4em; border-radius: 2px; }`;

const element = (tag: string, text: string): string => `<${tag}>${escapeMarkup(text)}</${tag}>`;

export const heading = (text: string): Html => ({ html: element('h2', text) });

export const paragraph = (text: string): Html => ({ html: element('p', text) });

export function table(head: readonly string[], rows: readonly (readonly string[])[]): Html {
  const cell = (text: string, column: number): string => {
    const wraps = text.length > LONGEST_UNBROKEN ? ' class="long"' : '';
    return `<td data-column="${escapeMarkup(head[column])}"${wraps}>${escapeMarkup(text)}</td>`;
  };
  const header = `<thead><tr>${head.map((name) => element('th', name)).join('')}</tr></thead>`;
  const body = `<tbody>${rows.map((cells) => `<tr>${cells.map(cell).join('')}</tr>`).join('')}</tbody>`;
  const classes = head.length > MOST_COLUMNS ? 'table stacks' : 'table';
  // A table may scroll sideways, which the keyboard can do only with the focus on it.
  return { html: `<div class="${classes}" tabindex="0"><table>${header}${body}</table></div>` };
}

interface Drawing {
  readonly outerHTML: string;
  setAttribute(name: string, value: string): void;
  querySelectorAll(selector: string): { removeAttribute(name: string): void }[];
}

/** A screen reader gets the chart as one image. Plot's own labels name only its kinds of mark. */
function asImage(svg: Drawing, description: string): string {
  for (const part of svg.querySelectorAll('[aria-label]')) part.removeAttribute('aria-label');
  svg.setAttribute('role', 'img');
  svg.setAttribute('aria-label', description);
  return svg.outerHTML;
}

/** `description` stands for the chart in a screen reader. With `series`, colours follow that order and a legend is drawn above. */
export function chart(
  description: string,
  options: Plot.PlotOptions | ((width: number) => Plot.PlotOptions),
  series: readonly string[] = [],
): Html {
  // Plot and linkedom speak in the browser's types, which this project does not load.
  const { document } = parseHTML('<!doctype html><html></html>') as unknown as { document: never };
  const colours = series.map((_, at) => PALETTE[at % PALETTE.length]);
  const color = series.length > 0 ? { domain: series, range: colours } : undefined;
  const style = { fontSize: '12px', background: 'transparent' };
  const drawings = Object.entries(CHART_WIDTHS).map(([name, width]) => {
    const frame = { width, height: 300, marginTop: 30, marginBottom: 40, style, color, document };
    const own = typeof options === 'function' ? options(width) : options;
    const svg = Plot.plot({ ...frame, ...own }) as unknown as Drawing;
    return `<div class="${name}">${asImage(svg, description)}</div>`;
  });
  const swatches = series.map(
    (name, at) => `<span><i style="background:${colours[at]}"></i>${escapeMarkup(name)}</span>`,
  );
  return { html: (series.length > 0 ? `<div class="legend">${swatches.join(' ')}</div>` : '') + drawings.join('') };
}

export function page(title: string, parts: readonly Html[]): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
${element('title', title)}
<style>${STYLE}</style>
<main>
${element('h1', title)}
${parts.map(({ html }) => html).join('\n')}
</main>
</html>
`;
}
