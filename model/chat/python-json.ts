// Writes JSON as Python does, since that is what the model saw in training.
import { JsonNumber, type Json } from './json-reader.js';

function writeNumber(source: string): string {
  if (!/[.eE]/.test(source)) return source === '-0' ? '0' : source;
  const value = Number(source);
  if (!Number.isFinite(value)) return String(value);
  if (Object.is(value, -0)) return '-0.0';
  const [digits, power] = value.toExponential().split('e');
  if (Number(power) < -4 || Number(power) > 15) return `${digits}e${power[0]}${power.slice(1).padStart(2, '0')}`;
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

/** Unlike JSON.stringify, leaves a lone surrogate as it is. */
const writeString = (text: string): string =>
  `"${text.replace(/["\\]|[^ -\uffff]/g, (character) => JSON.stringify(character).slice(1, -1))}"`;

/** The default order compares UTF-16 units, which puts U+1F600 before U+FF5E. */
export function byCodePoint(a: string, b: string): number {
  for (let at = 0; at < a.length && at < b.length; at++) {
    const difference = (a.codePointAt(at) ?? 0) - (b.codePointAt(at) ?? 0);
    if (difference !== 0) return difference;
  }
  return a.length - b.length;
}

function write(value: Json, style: 'sorted' | 'spaced'): string {
  const space = style === 'spaced' ? ' ' : '';
  if (typeof value === 'string') return writeString(value);
  if (value instanceof JsonNumber) return writeNumber(value.source);
  if (Array.isArray(value)) return `[${value.map((item) => write(item, style)).join(`,${space}`)}]`;
  if (!(value instanceof Map)) return String(value);
  const members = style === 'sorted' ? [...value].sort(([a], [b]) => byCodePoint(a, b)) : [...value];
  return `{${members.map(([key, item]) => `${writeString(key)}:${space}${write(item, style)}`).join(`,${space}`)}}`;
}

/** Writes compact JSON, with the keys of every object sorted. */
export const sortedJson = (value: Json): string => write(value, 'sorted');

/** Writes JSON with a space after each separator, and keys in their own order. */
export const spacedJson = (value: Json): string => write(value, 'spaced');
