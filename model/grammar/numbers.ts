// The automaton of the JSON numbers within a schema's bounds. Bounded numbers are written without an exponent.
import { DFA } from 'refa';
import { charSetOf, explore, intersection, MAX_CODE_POINT, withinStateLimit } from './automata.js';
import { Unenforceable } from './demand.js';
import { patternAutomaton } from './patterns.js';

const FRACTION_DIGITS = 20;
/** Where a schema gives no bound, numbers end here, so that a model cannot write digits for ever. */
const OPEN_BOUND = 1e21;
const ANY_NUMBER = String.raw`^-?(0|[1-9]\d{0,20})(\.\d{1,${FRACTION_DIGITS}})?([eE][+-]?\d\d?)?$`;
const DIGITS = Array.from('0123456789');

/** Both bounds are inclusive, and may be infinite. */
export interface NumberRange {
  readonly minimum: number;
  readonly maximum: number;
  readonly multiplesOf: readonly number[];
}

/** The nearest double above (1) or below (-1), which turns an exclusive bound into an inclusive one. */
export function nextDouble(value: number, direction: 1 | -1): number {
  if (value === 0) return direction * Number.MIN_VALUE;
  const bits = new BigInt64Array(Float64Array.of(value).buffer);
  bits[0] += BigInt(Math.sign(value) * direction);
  return new Float64Array(bits.buffer)[0];
}

/** `value` in units of 10^-`decimals`, rounded up. It starts from the shortest decimal that reads back as `value`. */
function unitsAtLeast(value: number, decimals: number): bigint {
  const [mantissa, exponent] = value.toExponential().split('e');
  const [whole, fraction = ''] = mantissa.split('.');
  const digits = BigInt(whole + fraction);
  const shift = Number(exponent) - fraction.length + decimals;
  if (shift >= 0) return digits * 10n ** BigInt(shift);
  const divisor = 10n ** BigInt(-shift);
  return digits / divisor + (digits % divisor > 0n ? 1n : 0n);
}

interface Bound {
  readonly whole: string;
  readonly fraction: string;
}

function boundOf(units: bigint, decimals: number): Bound {
  const digits = (units < 0n ? 0n : units).toString().padStart(decimals + 1, '0');
  return { whole: digits.slice(0, digits.length - decimals), fraction: digits.slice(digits.length - decimals) };
}

interface Reading {
  readonly isNegative: boolean;
  /** `zero` is a whole part of just 0, which no digit may follow. */
  readonly part: 'whole' | 'zero' | 'fraction';
  readonly digits: number;
  /** How the digits so far compare with those of the least and the greatest magnitude: -1, 0 or 1. */
  readonly order: readonly number[];
}

/** Reads a number digit by digit, and compares it with `low` and `high`, which are in units of the last decimal. */
function rangeAutomaton(low: bigint, high: bigint, decimals: number): DFA {
  const positive = [low, high].map((units) => boundOf(units, decimals));
  const negative = [-high > 0n ? -high : 1n, -low].map((units) => boundOf(units, decimals));
  const boundsOf = ({ isNegative }: Reading): Bound[] => (isNegative ? negative : positive);

  const atPoint = (reading: Reading): Reading => {
    const lengths = boundsOf(reading).map(({ whole }) => Math.sign(reading.digits - whole.length));
    return { ...reading, part: 'fraction', digits: 0, order: lengths.map((order, at) => order || reading.order[at]) };
  };

  function* transitions(reading: Reading): Generator<[Reading, string]> {
    const { isNegative, part, digits, order } = reading;
    const isFirst = part === 'whole' && digits === 0;
    if (isFirst && !isNegative && low < 0n) yield [{ ...reading, isNegative: true }, '-'];
    if (!isFirst && part !== 'fraction') yield [atPoint(reading), '.'];
    const limits = boundsOf(reading).map(({ whole, fraction }) => (part === 'fraction' ? fraction : whole));
    if (part === 'zero' || digits === limits[1].length || (!isNegative && high < 0n)) return;
    for (const digit of DIGITS) {
      const next = limits.map((limit, at) => order[at] || Math.sign(Number(digit) - Number(limit.charAt(digits))));
      yield [{ isNegative, part: isFirst && digit === '0' ? 'zero' : part, digits: digits + 1, order: next }, digit];
    }
  }

  return explore<Reading>({
    start: { isNegative: false, part: 'whole', digits: 0, order: [0, 0] },
    transitions: (reading) => [...transitions(reading)].map(([next, character]) => [next, charSetOf(character)]),
    keyOf: ({ isNegative, part, digits, order }) => [isNegative, part, digits, order].join(),
    isFinal(reading) {
      const { digits, order } = reading.part === 'fraction' ? reading : atPoint(reading);
      const reachesLeast =
        order[0] > 0 || (order[0] === 0 && !/[1-9]/.test(boundsOf(reading)[0].fraction.slice(digits)));
      return reading.digits > 0 && reachesLeast && order[1] <= 0;
    },
  });
}

function multiplesAutomaton(divisor: number): DFA {
  return explore({
    start: 0,
    transitions: (remainder) => [
      [remainder, charSetOf('-')],
      ...DIGITS.map((digit) => [(remainder * 10 + Number(digit)) % divisor, charSetOf(digit)] as const),
    ],
    isFinal: (remainder) => remainder === 0,
    keyOf: (remainder) => remainder,
  });
}

/** More decimals for a tiny bound. The neighbours of zero only stand for an exclusive bound of 0, and need none. */
function decimalsFor(bounds: readonly number[]): number {
  const sizes = bounds.map(Math.abs).filter((size) => size > Number.MIN_VALUE);
  return FRACTION_DIGITS + Math.ceil(-Math.log10(Math.min(1, ...sizes)));
}

export function numberAutomaton({ minimum, maximum, multiplesOf }: NumberRange, isInteger: boolean): DFA {
  // Validators divide in floating point, and disagree about which numbers are multiples of 0.01.
  if (!multiplesOf.every(Number.isSafeInteger)) throw new Unenforceable('multipleOf', 'must be a whole number');
  const isWhole = isInteger || multiplesOf.length > 0;
  if (!isWhole && minimum === -Infinity && maximum === Infinity) return patternAutomaton(ANY_NUMBER);

  const given = [minimum, maximum].filter(Number.isFinite);
  // Past the safe integers, a multiple would be read as a neighbour that is none.
  const reach =
    multiplesOf.length > 0
      ? Number.MAX_SAFE_INTEGER
      : Math.min(Number.MAX_VALUE, Math.max(OPEN_BOUND, ...given.map((bound) => 10 * Math.abs(bound))));
  const [least, most] = [Math.max(minimum, -reach), Math.min(maximum, reach)];
  if (least > most) return DFA.empty({ maxCharacter: MAX_CODE_POINT });
  const decimals = isWhole ? 0 : decimalsFor(given);
  const [low, high] = [unitsAtLeast(least, decimals), -unitsAtLeast(-most, decimals)];
  const keyword = Math.abs(minimum) > Math.abs(maximum) ? 'minimum' : 'maximum';
  const range = withinStateLimit(keyword, () => rangeAutomaton(low, high, decimals));
  return withinStateLimit('multipleOf', () =>
    multiplesOf.reduce((all, divisor) => intersection(all, multiplesAutomaton(divisor)), range),
  );
}
