// Byte counts and rates as text, and small arithmetic.

const BYTE_UNITS = ['B', 'kB', 'MB', 'GB', 'TB', 'PB'];

/** Decimal units and three significant digits, as drive makers write them. */
export function formatBytes(bytes: number): string {
  const rounded = Number(bytes.toPrecision(3));
  const power = Math.max(0, Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log10(Math.abs(rounded) || 1) / 3)));
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${BYTE_UNITS[power]}`;
}

export const formatRate = (bytesPerSecond: number): string => `${formatBytes(bytesPerSecond)}/s`;

export const roundUp = (value: number, multiple: number): number => Math.ceil(value / multiple) * multiple;

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

/** For estimates, which more digits would make look exact. */
export const twoDigits = (value: number): string =>
  Number(value.toPrecision(2)).toLocaleString('en', { maximumFractionDigits: 6 });

/** An estimated time. */
export function formatDuration(seconds: number): string {
  if (seconds < 120) return `${twoDigits(seconds)} s`;
  return seconds < 7200 ? `${twoDigits(seconds / 60)} minutes` : `${twoDigits(seconds / 3600)} hours`;
}
