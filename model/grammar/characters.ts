// The rules that spell characters as well-formed UTF-8: as they are, or with the escapes of a JSON string.
import { CharSet, type CharRange } from 'refa';
import { charSetOf, MAX_CODE_POINT } from './automata.js';
import type { Choices, Rules } from './rules.js';
import { anyNumberOf, byteIn, literal, type Terminal } from './terminals.js';

/** A tool's string argument is raw text between tags. Every other string is JSON. */
export type Spelling = 'raw' | 'json';

export const ANY_CHARACTER = CharSet.all(MAX_CODE_POINT);
const ASCII = { min: 0, max: 0x7f };
const NEEDS_ESCAPE = charSetOf('"\\').union([{ min: 0, max: 0x1f }]);
const SHORT_ESCAPES = Array.from('"\\\b\f\n\r\t');
/** The code points that take two, three and four bytes. Surrogates have no UTF-8. */
const MULTIBYTE = [
  { min: 0x80, max: 0x7ff },
  { min: 0x800, max: 0xd7ff },
  { min: 0xe000, max: 0xffff },
  { min: 0x10000, max: MAX_CODE_POINT },
];

export const ANY_TEXT = anyNumberOf(byteIn([0, 0xff]));

/** Splits a range of one encoded length until each of its bytes varies independently of the others. */
function byteSequences({ min, max }: CharRange): Terminal[][] {
  const [first, last] = [min, max].map((code) => [...Buffer.from(String.fromCodePoint(code))]);
  for (let trailing = 1; trailing < first.length; trailing++) {
    const low = (1 << (6 * trailing)) - 1;
    if ((min & ~low) === (max & ~low)) break;
    const cut = (min & low) !== 0 ? (min | low) + 1 : (max & low) !== low ? max & ~low : undefined;
    if (cut !== undefined) return [...byteSequences({ min, max: cut - 1 }), ...byteSequences({ min: cut, max })];
  }
  return [first.map((byte, at) => byteIn([byte, last[at]]))];
}

function spellings(characters: CharSet, spelling: Spelling): Choices {
  const plain = spelling === 'json' ? characters.without(NEEDS_ESCAPE) : characters;
  const ascii = plain.intersect(ASCII).ranges.map(({ min, max }) => [min, max] as const);
  const escapes = SHORT_ESCAPES.filter((character) => spelling === 'json' && characters.has(character.charCodeAt(0)));
  return [
    ...(ascii.length > 0 ? [[byteIn(...ascii)]] : []),
    ...MULTIBYTE.flatMap((span) => plain.intersect(span).ranges.flatMap(byteSequences)),
    ...escapes.map((character) => [literal(JSON.stringify(character).slice(1, -1))]),
  ];
}

/** One character of the set. There are no \u escapes, so that it counts as one character to every validator. */
export function characterRule(rules: Rules, characters: CharSet, spelling: Spelling): number {
  return rules.rule(`character ${spelling} ${characters.toRangesString()}`, () => spellings(characters, spelling));
}

/** Any JSON string. An ill-formed byte in it is read as U+FFFD, which is as valid as any other character. */
export function anyJsonString(rules: Rules): number {
  const plain = anyNumberOf(byteIn([0x20, 0x21], [0x23, 0x5b], [0x5d, 0xff]));
  const hex = byteIn([0x30, 0x39], [0x41, 0x46], [0x61, 0x66]);
  const escaped = byteIn(...charSetOf('"\\/bfnrt').ranges.map(({ min, max }) => [min, max] as const));
  const rest = (): number =>
    rules.rule('rest of a string', () => [
      [plain, literal('"')],
      [plain, literal('\\'), escaped, rest()],
      [plain, literal('\\u'), hex, hex, hex, hex, rest()],
    ]);
  return rules.rule('any string', () => [[literal('"'), rest()]]);
}
