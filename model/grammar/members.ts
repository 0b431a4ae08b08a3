// The rule for an object's members: which may come, in which order and how many. JSON objects and a call's tagged
// arguments share it, and differ only in how a member is written.
import { byCodePoint } from '../chat/python-json.js';
import type { Choices, Item, Rules } from './rules.js';
import type { ObjectShape } from './shape.js';

/** Any order takes a rule for each subset of the properties. With more than these, the order is the prompt's. */
const MAX_IN_ANY_ORDER = 5;

export interface MemberSyntax {
  readonly separator: readonly Item[];
  readonly declared: (name: string) => number;
  /** A member whose name is none of the declared ones. */
  readonly additional: () => number;
}

/** `key` names this object among all the rules. */
export function membersRule(rules: Rules, key: string, object: ObjectShape, syntax: MemberSyntax): number {
  const { size, required } = object;
  const names = [...object.properties.keys()].sort(byCodePoint);
  // A schema that lists properties and is silent about others hardly wants the model to make some up.
  const isOpen =
    (names.length === 0 || object.additional.length > 0 || size.min > names.length) &&
    !object.additional.includes(false);
  const mostCounted = Math.max(1, size.min, size.max < Infinity ? size.max : 0);
  const after = (count: number): number => Math.min(count + 1, mostCounted);
  const led = (count: number, member: number): Item[] => [...(count > 0 ? syntax.separator : []), member];

  function ending(count: number): Choices {
    const stop = count >= size.min ? [[]] : [];
    // Additional names may repeat, so only the first of them is sure to count towards `minProperties`.
    if (!isOpen || count >= size.max || count + 1 < size.min) return stop;
    const member = syntax.additional();
    const another = rules.rule(`${key} another`, () => [led(1, member)]);
    return [...stop, [...led(count, member), rules.repeat(another, 0, size.max - count - 1)]];
  }

  const inAnyOrder = (left: readonly string[], count: number): number =>
    rules.rule(`${key} left ${JSON.stringify(left)}`, () => [
      ...(left.some((name) => required.has(name)) ? [] : ending(count)),
      ...(count < size.max ? left : []).map((name, at) => [
        ...led(count, syntax.declared(name)),
        inAnyOrder(left.toSpliced(at, 1), count + 1),
      ]),
    ]);

  const inPromptOrder = (at: number, count: number): number =>
    rules.rule(`${key} from ${at} ${count}`, () => {
      if (at === names.length) return ending(count);
      const skipped = required.has(names[at]) ? [] : [[inPromptOrder(at + 1, count)]];
      if (count >= size.max) return skipped;
      return [...skipped, [...led(count, syntax.declared(names[at])), inPromptOrder(at + 1, after(count))]];
    });

  return names.length <= MAX_IN_ANY_ORDER ? inAnyOrder(names, 0) : inPromptOrder(0, 0);
}
