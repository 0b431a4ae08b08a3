// Merges the keywords of several schemas that one value has to satisfy together, none of which offers a choice.
import { JSON_TYPES, type JsonType, type Keywords, type Schema } from './keywords.js';
import { nextDouble, type NumberRange } from './numbers.js';

/** No context holds an answer this long, so a bound from here on need not be counted. */
const UNREACHABLE = 2 ** 31 - 1;

export interface Bounds {
  readonly min: number;
  readonly max: number;
}

export interface StringShape {
  readonly length: Bounds;
  readonly patterns: readonly string[];
  readonly formats: readonly string[];
}

export interface ArrayShape {
  readonly length: Bounds;
  /** The schemas of each of the first items, and of all that follow them. */
  readonly prefix: readonly (readonly Schema[])[];
  readonly rest: readonly Schema[];
  readonly isUnique: boolean;
}

export interface ObjectShape {
  readonly size: Bounds;
  /** The schemas of each property that is declared or required. */
  readonly properties: ReadonlyMap<string, readonly Schema[]>;
  readonly required: ReadonlySet<string>;
  /** The schemas of every other property's value, and of every property's name. */
  readonly additional: readonly Schema[];
  readonly names: readonly Schema[];
}

export interface Shape {
  /** Has `integer` wherever it has `number`. */
  readonly types: ReadonlySet<JsonType>;
  /** If present, the value is one of these scalars. */
  readonly values?: readonly unknown[];
  readonly number: NumberRange;
  readonly string: StringShape;
  readonly array: ArrayShape;
  readonly object: ObjectShape;
}

const present = <Value>(values: readonly (Value | undefined)[]): Value[] =>
  values.filter((value) => value !== undefined);

function allowsType({ type, nullable }: Keywords, wanted: JsonType): boolean {
  const listed = [type ?? wanted].flat();
  if (wanted === 'null' && nullable) return true;
  return listed.includes(wanted) || (wanted === 'integer' && listed.includes('number'));
}

/** Draft 4 marks a bound as exclusive with `true`; later drafts give a number of its own. */
function inclusiveBounds(bound: number | undefined, exclusive: number | boolean | undefined, inward: 1 | -1): number[] {
  const excluded = exclusive === true ? bound : exclusive === false ? undefined : exclusive;
  return present([bound, excluded === undefined ? undefined : nextDouble(excluded, inward)]);
}

function boundsOf(parts: readonly Keywords[], of: 'Length' | 'Items' | 'Properties'): Bounds {
  const max = Math.min(...present(parts.map((part) => part[`max${of}`])));
  return {
    min: Math.max(0, ...present(parts.map((part) => part[`min${of}`]))),
    max: max < UNREACHABLE ? max : Infinity,
  };
}

function arrayShape(parts: readonly Keywords[]): ArrayShape {
  // Before draft 2020, a list in `items` was the prefix.
  const tuples = parts.map(({ prefixItems = [], items, additionalItems }) =>
    Array.isArray(items) ? { prefix: items, rest: additionalItems } : { prefix: prefixItems, rest: items },
  );
  const length = Math.max(0, ...tuples.map(({ prefix }) => prefix.length));
  return {
    length: boundsOf(parts, 'Items'),
    prefix: Array.from({ length }, (_, at) => present(tuples.map(({ prefix, rest }) => prefix.at(at) ?? rest))),
    rest: present(tuples.map(({ rest }) => rest)),
    isUnique: parts.some(({ uniqueItems }) => uniqueItems),
  };
}

function objectShape(parts: readonly Keywords[]): ObjectShape {
  const required = new Set(parts.flatMap((part) => part.required ?? []));
  const names = [...parts.flatMap(({ properties = {} }) => Object.keys(properties)), ...required];
  const schemaOf = (name: string, { properties = {}, additionalProperties }: Keywords): Schema | undefined =>
    Object.hasOwn(properties, name) ? properties[name] : additionalProperties;
  return {
    size: boundsOf(parts, 'Properties'),
    properties: new Map(names.map((name) => [name, present(parts.map((part) => schemaOf(name, part)))])),
    required,
    additional: present(parts.map((part) => part.additionalProperties)),
    names: present(parts.map((part) => part.propertyNames)),
  };
}

function typeOf(scalar: unknown): string {
  if (typeof scalar === 'number' && Number.isInteger(scalar)) return 'integer';
  return scalar === null ? 'null' : typeof scalar;
}

function commonValues(parts: readonly Keywords[], types: ReadonlySet<string>): unknown[] | undefined {
  const lists = present(parts.map((part) => part.enum && new Set(part.enum)));
  if (lists.length === 0) return undefined;
  return [...lists[0]].filter((value) => types.has(typeOf(value)) && lists.every((list) => list.has(value)));
}

/** Each part's `enum` holds only scalars, and stands for its `const` as well. */
export function shapeOf(parts: readonly Keywords[]): Shape {
  const types = new Set(JSON_TYPES.filter((type) => parts.every((part) => allowsType(part, type))));
  return {
    types,
    values: commonValues(parts, types),
    number: {
      minimum: Math.max(...parts.flatMap((part) => inclusiveBounds(part.minimum, part.exclusiveMinimum, 1))),
      maximum: Math.min(...parts.flatMap((part) => inclusiveBounds(part.maximum, part.exclusiveMaximum, -1))),
      multiplesOf: present(parts.map((part) => part.multipleOf)),
    },
    string: {
      length: boundsOf(parts, 'Length'),
      patterns: present(parts.map((part) => part.pattern)),
      formats: present(parts.map((part) => part.format)),
    },
    array: arrayShape(parts),
    object: objectShape(parts),
  };
}
