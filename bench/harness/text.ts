// Numbers and tables as benchmarks print them.
import Table from 'cli-table3';
import { NO_RULES } from '../../support/text-table.js';
import type { Spread } from './spread.js';

export const threeDigits = (value: number): string => String(Number(value.toPrecision(3)));

export function formatSeconds(seconds: number): string {
  if (seconds >= 0.9995) return `${threeDigits(seconds)} s`;
  return seconds >= 0.0009995 ? `${threeDigits(seconds * 1e3)} ms` : `${threeDigits(seconds * 1e6)} µs`;
}

export const formatRange = ({ min, max }: Spread): string => `${formatSeconds(min)} to ${formatSeconds(max)}`;

/** Aligned on a terminal, and a table when pasted into Markdown. */
export function textTable(head: readonly string[], rows: readonly (readonly string[])[]): string {
  const table = new Table({ chars: { ...NO_RULES, left: '|', middle: '|', right: '|' }, style: { border: [] } });
  for (const row of [head, ...rows])
    table.push(row.map((cell) => cell.replaceAll('|', '\\|').replace(/\p{Cc}/gu, ' ')));
  const [header = '', ...body] = table.toString().split('\n');
  return [header, header.replace(/\\\||[^|]/g, (text) => '-'.repeat(text.length)), ...body].join('\n');
}
