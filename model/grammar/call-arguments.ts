// The rule for a call's arguments. K3 writes each as an element with its key and its type, whose text is the value:
// raw for a string, and JSON for any other type.
import { listedValues, VALUE_TYPES, type JsonValues, type ValueType } from './json-values.js';
import type { Schema } from './keywords.js';
import { membersRule } from './members.js';
import type { Choices } from './rules.js';
import { textRule } from './scalars.js';
import type { ObjectShape, Shape } from './shape.js';
import { attributeValue, closing, MAX_ATTRIBUTE_BYTES, OPEN, SEP } from './tags.js';
import { literal } from './terminals.js';

/** A key that the model makes up needs no escapes, and fits in a header even at four bytes a character. */
const FREE_KEY = '^[^"&]*$';
const MAX_FREE_KEY_LENGTH = MAX_ATTRIBUTE_BYTES / 4;

function valueChoices(values: JsonValues, key: string, shape: Shape, type: ValueType): Choices {
  if (type !== 'string') return values.choices(key, shape, type);
  const listed = listedValues(shape, type) as string[] | undefined;
  if (listed) return listed.filter((text) => text.isWellFormed()).map((text) => (text ? [literal(text)] : []));
  return shape.types.has(type) ? [[textRule(values.rules, shape.string, 'raw')]] : [];
}

/** What follows an argument's key: the rest of its header, its value and its closing tag. */
function typedValueRule(values: JsonValues, schemas: readonly Schema[]): number {
  const { rules, document } = values;
  const key = values.keyOf(schemas);
  return rules.rule(`${key} argument`, () => {
    const shapes = document.shapes(schemas);
    const closed = rules.rule('end of an argument', () => [closing('argument')]);
    return VALUE_TYPES.flatMap((type) => {
      const choices = shapes.flatMap((shape, at) => valueChoices(values, `${key} ${at}`, shape, type));
      if (choices.length === 0) return [];
      const header = rules.rule(`type ${type}`, () => [[literal(`" type="${type}"`), SEP]]);
      return [[header, ...(choices.length === 1 ? choices[0] : [rules.rule(`${key} ${type}`, () => choices)]), closed]];
    });
  });
}

function additionalKeys(values: JsonValues, object: ObjectShape): Choices {
  return values.nameShapes(object).flatMap((shape): Choices => {
    const listed = (listedValues(shape, 'string') as string[] | undefined)?.filter(
      (name) => !object.properties.has(name),
    );
    if (listed) return listed.map((name) => [literal(attributeValue(name, 'propertyNames'))]);
    const { length, patterns, formats } = shape.string;
    const bounded = { min: length.min, max: Math.min(length.max, MAX_FREE_KEY_LENGTH) };
    const free = { length: bounded, patterns: [...patterns, FREE_KEY], formats };
    return [[textRule(values.rules, free, 'raw', [...object.properties.keys()])]];
  });
}

function argumentsOf(values: JsonValues, key: string, object: ObjectShape): number {
  const { rules } = values;
  const start = rules.rule('start of an argument', () => [[OPEN, literal('argument key="')]]);
  return membersRule(rules, key, object, {
    separator: [],
    declared: (name) =>
      rules.rule(`${key} member ${name}`, () => {
        if (!values.allowsName(object, name)) return [];
        const value = typedValueRule(values, object.properties.get(name) ?? []);
        return [[start, literal(attributeValue(name, 'properties')), value]];
      }),
    additional: () =>
      rules.rule(`${key} additional`, () => [
        [
          start,
          rules.rule(`${key} name`, () => additionalKeys(values, object)),
          typedValueRule(values, object.additional),
        ],
      ]),
  });
}

/** Arguments that the output parser reads as an object which satisfies the document's schema. */
export function argumentsRule(values: JsonValues): number {
  const { rules, document } = values;
  const key = `${values.keyOf([document.root])} arguments`;
  return rules.rule(key, () =>
    document
      .shapes([document.root])
      .filter(({ types, values: listed }) => types.has('object') && !listed)
      .map(({ object }, at) => [argumentsOf(values, `${key} ${at}`, object)]),
  );
}
