// A set of one expert's blocks, as the bits of a bigint.
import type { BlockRange } from '../../drive-workers/dispatch/dispatcher.js';
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';

export type BlockSet = bigint;

export const rangeSet = (first: number, count: number): BlockSet => ((1n << BigInt(count)) - 1n) << BigInt(first);

export const ALL_BLOCKS = rangeSet(0, BLOCKS_PER_EXPERT);

/** Each of the three matrices ends with its block of scales. */
export const SCALE_BLOCKS = rangeSet(16, 1) | rangeSet(33, 1) | rangeSet(50, 1);

export const hasBlock = (set: BlockSet, block: number): boolean => ((set >> BigInt(block)) & 1n) === 1n;

export const unionOf = (sets: readonly BlockSet[]): BlockSet => sets.reduce((union, set) => union | set, 0n);

// Ranges are cached, since a layout has few distinct sets and every read asks for one.
const knownRanges = new Map<BlockSet, readonly BlockRange[]>();
const MAX_KNOWN = 10_000;

export function rangesOf(set: BlockSet): readonly BlockRange[] {
  const known = knownRanges.get(set);
  if (known) return known;
  const bits = Array.from(set.toString(2)).reverse().join('');
  const ranges = [...bits.matchAll(/1+/g)].map((run) => ({ first: run.index, count: run[0].length }));
  if (knownRanges.size >= MAX_KNOWN) knownRanges.clear();
  knownRanges.set(set, ranges);
  return ranges;
}

export const blocksOf = (set: BlockSet): number[] =>
  rangesOf(set).flatMap(({ first, count }) => Array.from({ length: count }, (_, at) => first + at));

export const countOf = (set: BlockSet): number => rangesOf(set).reduce((total, { count }) => total + count, 0);

/** Writes a set like `0-9,40-50`. */
export const formatBlocks = (set: BlockSet): string =>
  rangesOf(set)
    .map(({ first, count }) => (count === 1 ? first : `${first}-${first + count - 1}`))
    .join(',');

export function parseBlocks(text: string): BlockSet | undefined {
  let set = 0n;
  for (const part of text.trim() === '' ? [] : text.split(',')) {
    const match = /^(\d{1,2})(?:-(\d{1,2}))?$/.exec(part.trim());
    if (!match) return undefined;
    const [first, last] = [Number(match[1]), Number(match.at(2) ?? match[1])];
    if (first > last || last >= BLOCKS_PER_EXPERT) return undefined;
    set |= rangeSet(first, last - first + 1);
  }
  return set;
}
