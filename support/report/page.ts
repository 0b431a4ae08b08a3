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

const STYLE = `
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 880px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: 0.2rem; }
h2 { font-size: 1.1rem; margin: 2.2rem 0 0.2rem; }
p { margin: 0.3rem 0 0.8rem; }
svg { max-width: 100%; height: auto; }
.narrow { display: none; }
@media (max-width: 700px) { .wide { display: none; } .narrow { display: block; } table { font-size: 13px; } }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3rem 0.6rem; text-align: right; border-bottom: 1px solid var(--faint); }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere; min-width: 7em; }
.legend span { display: inline-block; margin-right: 1.2rem; }
.legend i { display: inline-block; width: 0.8em; height: 0.8em; margin-right: 0.4em; border-radius: 2px; }`;

const element = (tag: string, text: string): string => `<${tag}>${escapeMarkup(text)}</${tag}>`;

export const heading = (text: string): Html => ({ html: element('h2', text) });

export const paragraph = (text: string): Html => ({ html: element('p', text) });

export function table(head: readonly string[], rows: readonly (readonly string[])[]): Html {
  const row = (tag: string, cells: readonly string[]): string =>
    `<tr>${cells.map((cell) => element(tag, cell)).join('')}</tr>`;
  return {
    html: `<div class="table" tabindex="0"><table>${row('th', head)}${rows.map((cells) => row('td', cells)).join('')}</table></div>`,
  };
}

/** With `series`, colours follow that order and a legend is drawn above. */
export function chart(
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
    const svg = Plot.plot({ ...frame, ...own }) as unknown as { outerHTML: string };
    return `<div class="${name}">${svg.outerHTML}</div>`;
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
${element('h1', title)}
${parts.map(({ html }) => html).join('\n')}
</html>
`;
}
