// The rules for JSON text that satisfies a schema.
import { Unenforceable } from './demand.js';
import type { JsonType, Schema } from './keywords.js';
import { membersRule } from './members.js';
import type { Choices, Item, Rules } from './rules.js';
import { admitsScalar, jsonStringChoices, numberRule } from './scalars.js';
import type { SchemaDocument } from './schema-document.js';
import type { ArrayShape, ObjectShape, Shape } from './shape.js';
import { byteIn, literal } from './terminals.js';

/** Enough for indented JSON. Without a limit, a model that is denied its first choice may write spaces for ever. */
const MAX_WHITESPACE = 40;

/** The types that JSON itself has. */
export const VALUE_TYPES = ['object', 'array', 'string', 'number', 'boolean', 'null'] as const satisfies JsonType[];
export type ValueType = (typeof VALUE_TYPES)[number];

export function whitespaceRule(rules: Rules): number {
  const space = rules.rule('space', () => [[byteIn([0x09, 0x0a], [0x0d, 0x0d], [0x20, 0x20])]]);
  return rules.repeat(space, 0, MAX_WHITESPACE);
}

/** The values of one type that a shape lists and also admits. Undefined if it lists none, and any may do. */
export function listedValues(shape: Shape, type: ValueType): unknown[] | undefined {
  return shape.values?.filter(
    (value) => (value === null ? 'null' : typeof value) === type && admitsScalar(shape, value),
  );
}

export class JsonValues {
  /** `name` keeps this schema's rules apart from those of the request's other schemas. */
  constructor(
    readonly rules: Rules,
    readonly document: SchemaDocument,
    private readonly name: string,
  ) {}

  /** Names the rules of values that satisfy `schemas`. All schemas share those of an unconstrained value. */
  keyOf(schemas: readonly Schema[]): string {
    const key = this.document.keyOf(schemas);
    return key === '' ? 'any value' : `${this.name} ${key}`;
  }

  /** A value that satisfies all of `schemas`. */
  value(schemas: readonly Schema[]): number {
    const key = this.keyOf(schemas);
    return this.rules.rule(key, () =>
      this.document
        .shapes(schemas)
        .flatMap((shape, at) => VALUE_TYPES.flatMap((type) => this.choices(`${key} ${at}`, shape, type))),
    );
  }

  /** A shape's values of one type. `key` names the shape. */
  choices(key: string, shape: Shape, type: ValueType): Choices {
    const listed = listedValues(shape, type);
    if (listed) return listed.map((value) => [literal(JSON.stringify(value))]);
    if (!shape.types.has(type === 'number' ? 'integer' : type)) return [];
    switch (type) {
      case 'object':
        return this.#object(key, shape.object);
      case 'array':
        return this.#array(key, shape.array);
      case 'string':
        return jsonStringChoices(this.rules, shape.string);
      case 'number':
        return [[numberRule(this.rules, shape.number, !shape.types.has('number'))]];
      case 'boolean':
        return [[literal('true')], [literal('false')]];
      case 'null':
        return [[literal('null')]];
    }
  }

  /** The shapes of the names that `propertyNames` allows. */
  nameShapes({ names }: ObjectShape): Shape[] {
    return this.document.shapes(names).filter(({ types }) => types.has('string'));
  }

  allowsName(object: ObjectShape, name: string): boolean {
    return this.nameShapes(object).some((shape) => (shape.values?.includes(name) ?? true) && admitsScalar(shape, name));
  }

  #object(key: string, object: ObjectShape): Choices {
    const { rules } = this;
    const space = whitespaceRule(rules);
    const declared = [...object.properties.keys()];
    const additionalName = (): Choices =>
      this.nameShapes(object).flatMap((shape) => {
        const listed = listedValues(shape, 'string')?.filter((name) => !object.properties.has(name as string));
        return (
          listed?.map((name) => [literal(JSON.stringify(name))]) ?? jsonStringChoices(rules, shape.string, declared)
        );
      });
    const members = membersRule(rules, key, object, {
      separator: [this.#comma()],
      declared: (name) =>
        rules.rule(`${key} member ${name}`, () => {
          if (!this.allowsName(object, name)) return [];
          return [[literal(`${JSON.stringify(name)}:`), space, this.value(object.properties.get(name) ?? [])]];
        }),
      additional: () =>
        rules.rule(`${key} additional`, () => [
          [rules.rule(`${key} name`, additionalName), literal(':'), space, this.value(object.additional)],
        ]),
    });
    return [[literal('{'), space, members, space, literal('}')]];
  }

  #array(key: string, { length, prefix, rest, isUnique }: ArrayShape): Choices {
    if (isUnique && length.max > 1) throw new Unenforceable('uniqueItems', 'is not supported');
    const { rules } = this;
    const item = (at: number): Item[] => [...(at > 0 ? [this.#comma()] : []), this.value(prefix.at(at) ?? rest)];
    const from = (at: number): number => {
      if (at > 0 && at >= prefix.length) {
        const another = rules.rule(`${key} another item`, () => [item(at)]);
        return rules.repeat(another, Math.max(0, length.min - at), length.max - at);
      }
      return rules.rule(`${key} items from ${at}`, () => [
        ...(at >= length.min ? [[]] : []),
        ...(at < length.max ? [[...item(at), from(at + 1)]] : []),
      ]);
    };
    const space = whitespaceRule(rules);
    return [[literal('['), space, from(0), space, literal(']')]];
  }

  #comma(): number {
    return this.rules.rule('comma', () => [[literal(','), whitespaceRule(this.rules)]]);
  }
}
