// Tables for the terminal. Cells may hold paths, whose control characters are not passed on.
import Table, { type TableConstructorOptions } from 'cli-table3';

type Row = readonly string[];

/** A table's `chars` with every outer and horizontal line left out. */
const NO_RULES = Object.fromEntries(
  ['top', 'bottom', 'left', 'right', 'mid']
    .flatMap((side) => [side, `${side}-mid`, `${side}-left`, `${side}-right`])
    .map((name) => [name, '']),
);

function render(rows: readonly Row[], { chars, style, colAligns = [] }: TableConstructorOptions): string {
  const table = new Table({ chars: { ...NO_RULES, ...chars }, style: { border: [], ...style }, colAligns });
  for (const row of rows) table.push(row.map((cell) => cell.replace(/\p{Cc}/gu, '?')));
  return table.toString();
}

/** The first column is flush left, and the others flush right. */
export const textTable = (head: Row, rows: readonly Row[]): string =>
  render([head, ...rows], {
    chars: { middle: '  ' },
    colAligns: head.map((_, column) => (column === 0 ? 'left' : 'right')),
    style: { 'padding-left': 0, 'padding-right': 0 },
  });

/** Aligned on a terminal, and a table when pasted into Markdown. */
export function markdownTable(head: Row, rows: readonly Row[]): string {
  const escaped = [head, ...rows].map((row) => row.map((cell) => cell.replaceAll('|', '\\|')));
  const [header = '', ...body] = render(escaped, { chars: { left: '|', middle: '|', right: '|' } }).split('\n');
  return [header, header.replace(/\\\||[^|]/g, (text) => '-'.repeat(text.length)), ...body].join('\n');
}

export const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;

export const threeDigits = (value: number): string => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));

/** How much larger `value` is than `base`, such as +12% or −3%. */
export function gain(value: number, base: number): string {
  const change = Math.round(100 * (value / base - 1));
  return `${change < 0 ? '−' : '+'}${Math.abs(change)}%`;
}
