// The terminals of a grammar, in the engine's notation. In its classes, this version reads a character as one byte.
import { symbolOf, symbolsOf } from './symbols.js';

export interface Terminal {
  /** Each matches one symbol, unless it is starred. */
  readonly atoms: readonly string[];
  /** The text, if it is a fixed one. */
  readonly text?: string;
}

const escaped = (symbol: number): string => `\\u${symbol.toString(16).padStart(4, '0')}`;

function atomOf(symbol: number): string {
  const character = String.fromCharCode(symbol);
  // The engine would turn a class of one member into that character's UTF-8, so the member is listed twice.
  return /\w/.test(character) ? `"${character}"` : `[${escaped(symbol).repeat(2)}]`;
}

export const symbol = (value: number): Terminal => ({ atoms: [atomOf(value)] });

export const literal = (text: string): Terminal => ({ atoms: Array.from(symbolsOf(Buffer.from(text)), atomOf), text });

/** One byte from any of the ranges. */
export function byteIn(...ranges: (readonly [min: number, max: number])[]): Terminal {
  const members = new Set(
    ranges.flatMap(([min, max]) => Array.from({ length: max - min + 1 }, (_, at) => symbolOf(min + at))),
  );
  const sorted = [...members].sort((a, b) => a - b);
  if (sorted.length === 1) return symbol(sorted[0]);
  const ends = sorted.filter((member) => !members.has(member + 1));
  const runs = sorted
    .filter((member) => !members.has(member - 1))
    .map((start, at) => `${escaped(start)}-${escaped(ends[at])}`);
  return { atoms: [`[${runs.join('')}]`] };
}

export const anyNumberOf = ({ atoms: [byteClass] }: Terminal): Terminal => ({ atoms: [`${byteClass}*`] });
