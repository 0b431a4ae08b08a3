// Times as benchmarks print them.
import { threeDigits } from '../../support/text-table.js';
import type { Spread } from './spread.js';

export function formatSeconds(seconds: number): string {
  if (seconds >= 0.9995) return `${threeDigits(seconds)} s`;
  return seconds >= 0.0009995 ? `${threeDigits(seconds * 1e3)} ms` : `${threeDigits(seconds * 1e6)} µs`;
}

export const formatRange = ({ min, max }: Spread): string => `${formatSeconds(min)} to ${formatSeconds(max)}`;
