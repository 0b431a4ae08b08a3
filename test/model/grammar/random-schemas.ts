// Random JSON Schemas over every keyword that can be enforced.
import fc from 'fast-check';

const some = (keywords) => fc.record(keywords, { requiredKeys: [] });
const typed = (type, keywords) => some(keywords).map((rest) => ({ type, ...rest }));

const name = fc.constantFrom(
  'a',
  'b',
  'name',
  'the',
  'ab',
  '',
  '10',
  '2',
  'x y',
  'é',
  '漢',
  'q"&amp;',
  'a\n',
  'null',
  '\\',
);
const bound = fc.oneof(
  fc.integer({ min: -30, max: 1200 }),
  fc.constantFrom(0, 0.1, -0.25, 1e-7, 99.99, 2 ** 53 - 1, -1e22),
);
const scalar = fc.oneof(name, bound, fc.constantFrom(true, false, null, 'the end', '<|sep|>', '😀'));
const constant = fc.oneof(
  { weight: 4, arbitrary: scalar },
  fc.array(scalar, { maxLength: 2 }),
  fc.dictionary(name, scalar, { maxKeys: 2, noNullPrototype: true }),
);

export const PATTERNS = [
  '^[a-z]+$',
  String.raw`^\d{3}-\d{2}$`,
  'the',
  String.raw`^\S`,
  '^(red|green)?$',
  String.raw`^[\p{L} ]{2,6}$`,
  String.raw`^(?=.*\d)(?!.*e)\w{2,5}$`,
  String.raw`^["\\\n]+[^a-z]$`,
  '^a|b$',
  '^[é-漢😀-😎]{1,3}$',
  '^.{2}$',
];
export const FORMATS = [
  'date',
  'time',
  'date-time',
  'duration',
  'email',
  'hostname',
  'ipv4',
  'ipv6',
  'uuid',
  'uri',
  'uri-reference',
  'json-pointer',
];

const numberKeywords = { minimum: bound, maximum: bound, exclusiveMinimum: bound, exclusiveMaximum: bound };
const lengths = { minLength: fc.nat(4), maxLength: fc.constantFrom(0, 1, 3, 8, 20, 300) };
const pattern = fc.constantFrom(...PATTERNS);

const leaf = fc.oneof(
  typed('string', lengths),
  typed('string', { ...lengths, pattern }),
  fc.constantFrom(...FORMATS).map((format) => ({ type: 'string', format })),
  typed('number', numberKeywords),
  typed('integer', { minimum: bound, exclusiveMaximum: bound, multipleOf: fc.constantFrom(2, 7, 100) }),
  typed(['string', 'null', 'integer'], { maxLength: fc.nat(5), minimum: bound }),
  fc.record(
    {
      enum: fc.uniqueArray(constant, { minLength: 1, maxLength: 5, selector: JSON.stringify }),
      maxLength: fc.nat(4),
      minimum: bound,
    },
    { requiredKeys: ['enum'] },
  ),
  fc.record({ const: constant }),
  fc.constantFrom(
    { type: 'boolean' },
    {},
    true,
    { $ref: '#/$defs/shared' },
    { anyOf: [{ $ref: '#' }, { type: 'null' }] },
  ),
);

function objectOf(inner) {
  return fc
    .tuple(
      fc.dictionary(name, inner, { maxKeys: 8, noNullPrototype: true }),
      fc.uniqueArray(name, { maxLength: 8 }),
      fc.oneof(
        fc.constant({ additionalProperties: false }),
        some({ additionalProperties: inner, minProperties: fc.nat(2), maxProperties: fc.integer({ min: 1, max: 7 }) }),
        some({ additionalProperties: fc.constant(true), propertyNames: some({ pattern, maxLength: fc.nat(9) }) }),
      ),
    )
    .map(([properties, wanted, rest]) => ({
      type: 'object',
      properties,
      required: wanted.filter((key) => key in properties),
      ...rest,
    }));
}

function nested(depth) {
  if (depth === 0) return leaf;
  const inner = nested(depth - 1);
  const list = fc.array(inner, { minLength: 1, maxLength: 3 });
  const tagged = (kind, value) => ({
    type: 'object',
    properties: { kind: { const: kind }, value },
    required: ['kind'],
  });
  return fc.oneof(
    { weight: 5, arbitrary: leaf },
    { weight: 2, arbitrary: objectOf(inner) },
    {
      weight: 2,
      arbitrary: typed('array', { items: inner, prefixItems: list, minItems: fc.nat(2), maxItems: fc.nat(5) }),
    },
    fc.record({ anyOf: list }),
    fc.tuple(inner, some({ ...lengths, maximum: bound, minItems: fc.nat(1) })).map((allOf) => ({ allOf })),
    list.map((values) => ({ oneOf: values.map((value, kind) => tagged(kind, value)) })),
  );
}

/** An object at the root, so that it serves as a tool's parameters as well as a response format. */
export const anySchema = fc
  .tuple(objectOf(nested(2)), typed('string', lengths))
  .map(([root, shared]) => JSON.parse(JSON.stringify({ ...root, $defs: { shared } })));
