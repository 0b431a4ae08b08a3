// The rules for strings and numbers that a schema constrains.
import { DFA } from 'refa';
import { codePointsOf, complement, intersection, MAX_CODE_POINT, numbered, withinStateLimit } from './automata.js';
import { MAX_STATES, type NumberedAutomaton } from './automata.js';
import { ANY_CHARACTER, ANY_TEXT, anyJsonString, characterRule, type Spelling } from './characters.js';
import { Unenforceable } from './demand.js';
import { formatPattern } from './formats.js';
import { numberAutomaton, type NumberRange } from './numbers.js';
import { patternAutomaton } from './patterns.js';
import type { Choices, Rules } from './rules.js';
import type { Bounds, Shape, StringShape } from './shape.js';
import { literal } from './terminals.js';

const ANY_LENGTH = { min: 0, max: Infinity };
/** Counting takes a rule for each state and length. A URL or an address loses nothing by being held to this. */
const MAX_COUNTED_FORMAT = 256;

/** Undefined if only the length is constrained. */
function stringAutomaton({ patterns, formats }: StringShape, excluded: readonly string[] = []): DFA | undefined {
  const automata = [...patterns, ...formats.flatMap((format) => formatPattern(format) ?? [])].map(patternAutomaton);
  return withinStateLimit(excluded.length > 0 ? 'additionalProperties' : 'pattern', () => {
    if (excluded.length > 0) {
      automata.push(complement(DFA.fromWords(excluded.map(codePointsOf), { maxCharacter: MAX_CODE_POINT })));
    }
    return automata.length === 0 ? undefined : automata.reduce((all, automaton) => intersection(all, automaton));
  });
}

/** Whether one of a shape's listed values meets its other keywords too. */
export function admitsScalar({ number, string }: Shape, value: unknown): boolean {
  if (typeof value === 'number') {
    const isMultiple = number.multiplesOf.every((divisor) => Number.isSafeInteger(value / divisor));
    return Number.isFinite(value) && value >= number.minimum && value <= number.maximum && isMultiple;
  }
  if (typeof value !== 'string') return true;
  const characters = codePointsOf(value);
  const fits = characters.length >= string.length.min && characters.length <= string.length.max;
  return fits && (stringAutomaton(string)?.test(characters) ?? true);
}

/** The choices of an automaton's first state. It gets a rule for each state, and for each length that has to be counted. */
function automatonChoices(
  rules: Rules,
  key: string,
  { states }: NumberedAutomaton,
  length: Bounds,
  spelling: Spelling,
): Choices {
  const choicesAt = (state: number, count: number): Choices => {
    const counted = Math.min(count + 1, length.max === Infinity ? length.min : Infinity);
    const steps = (count < length.max ? states[state].transitions : []).map(([characters, to]) => [
      characterRule(rules, characters, spelling),
      rules.rule(`${key} ${to} ${counted}`, () => choicesAt(to, counted)),
    ]);
    return states[state].isFinal && count >= length.min ? [[], ...steps] : steps;
  };
  return choicesAt(0, 0);
}

/** The characters of a string, without quotes. It is none of `excluded`. */
export function textRule(
  rules: Rules,
  shape: StringShape,
  spelling: Spelling,
  excluded: readonly string[] = [],
): number {
  const { min, max } = shape.length;
  const dfa = stringAutomaton(shape, excluded);
  if (!dfa) {
    if (spelling === 'raw' && min === 0 && max === Infinity) return rules.rule('any text', () => [[ANY_TEXT]]);
    const character = characterRule(rules, ANY_CHARACTER, spelling);
    return rules.rule(`text ${spelling} ${min} ${max}`, () => [[rules.repeat(character, min, max)]], {});
  }
  const automaton = numbered(dfa);
  const isFormat = shape.patterns.length === 0 && excluded.length === 0;
  const length = { min, max: isFormat && max < Infinity ? Math.min(max, Math.max(min, MAX_COUNTED_FORMAT)) : max };
  const counted = length.max < Infinity ? length.max : min;
  if (!dfa.isFinite && counted > MAX_STATES) {
    throw new Unenforceable(
      max < Infinity ? 'maxLength' : 'minLength',
      `can be at most ${MAX_STATES} beside a pattern`,
    );
  }
  const key = JSON.stringify([shape, spelling, excluded]);
  return rules.rule(key, () => automatonChoices(rules, key, automaton, length, spelling), {
    automaton: automaton.table,
  });
}

export function jsonStringChoices(rules: Rules, shape: StringShape, excluded: readonly string[] = []): Choices {
  const isFree = shape.length.min === 0 && shape.length.max === Infinity && !stringAutomaton(shape, excluded);
  return [isFree ? [anyJsonString(rules)] : [literal('"'), textRule(rules, shape, 'json', excluded), literal('"')]];
}

export function numberRule(rules: Rules, range: NumberRange, isInteger: boolean): number {
  const key = `number ${range.minimum} ${range.maximum} ${range.multiplesOf.join()} ${String(isInteger)}`;
  return rules.rule(key, () =>
    automatonChoices(rules, key, numbered(numberAutomaton(range, isInteger)), ANY_LENGTH, 'raw'),
  );
}
