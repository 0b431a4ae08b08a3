// Columns of text for the terminal: the first flush left, the others flush right.
import Table from 'cli-table3';

/** A table's `chars` with every outer and horizontal line left out. */
export const NO_RULES = Object.fromEntries(
  ['top', 'bottom', 'left', 'right', 'mid']
    .flatMap((side) => [side, `${side}-mid`, `${side}-left`, `${side}-right`])
    .map((name) => [name, '']),
);

/** Paths are text of unknown origin, so their control characters are not passed on. */
export function textTable(head: readonly string[], rows: readonly (readonly string[])[]): string {
  const table = new Table({
    head: [...head],
    chars: { ...NO_RULES, middle: '  ' },
    colAligns: head.map((_, column) => (column === 0 ? 'left' : 'right')),
    style: { head: [], border: [], 'padding-left': 0, 'padding-right': 0 },
  });
  for (const row of rows) table.push(row.map((cell) => cell.replace(/\p{Cc}/gu, '?')));
  return table.toString();
}

export const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;

export const threeDigits = (value: number): string => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));
