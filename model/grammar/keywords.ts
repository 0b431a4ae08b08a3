// Reads the keywords of one schema object. Those that constrain a value are either understood or refused.
// Any other is an annotation, and is ignored as validators ignore it.
import { z } from 'zod';
import { Unenforceable } from './demand.js';

export type JsonObject = Readonly<Record<string, unknown>>;
export type Schema = boolean | JsonObject;

export const JSON_TYPES = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'] as const;
export type JsonType = (typeof JSON_TYPES)[number];

const UNSUPPORTED = [
  'if',
  'contains',
  'patternProperties',
  'dependencies',
  'dependentRequired',
  'dependentSchemas',
  'unevaluatedItems',
  'unevaluatedProperties',
  '$dynamicRef',
  '$recursiveRef',
];

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);
export const isSchema = (value: unknown): value is Schema => typeof value === 'boolean' || isObject(value);

// Subschemas pass through uncopied, since rules are shared by their identity.
const schema = z.custom<Schema>(isSchema);
const schemas = z.array(schema);
const count = z.number().min(0).refine(Number.isInteger);
const exclusiveBound = z.union([z.number(), z.boolean()]);

const keywordsSchema = z
  .object({
    $ref: z.string(),
    allOf: schemas,
    anyOf: schemas,
    oneOf: schemas,
    not: schema,
    type: z.union([z.enum(JSON_TYPES), z.array(z.enum(JSON_TYPES))]),
    nullable: z.boolean(),
    enum: z.array(z.unknown()),
    const: z.unknown(),
    minimum: z.number(),
    maximum: z.number(),
    exclusiveMinimum: exclusiveBound,
    exclusiveMaximum: exclusiveBound,
    multipleOf: z.number().positive(),
    minLength: count,
    maxLength: count,
    pattern: z.string(),
    format: z.string(),
    prefixItems: schemas,
    items: z.union([schema, schemas]),
    additionalItems: schema,
    minItems: count,
    maxItems: count,
    uniqueItems: z.boolean(),
    properties: z.custom<Readonly<Record<string, Schema>>>(
      (value) => isObject(value) && Object.values(value).every(isSchema),
    ),
    required: z.array(z.string()),
    additionalProperties: schema,
    propertyNames: schema,
    minProperties: count,
    maxProperties: count,
  })
  .partial();

export type Keywords = z.infer<typeof keywordsSchema>;

export function readKeywords(object: JsonObject): Keywords {
  const unsupported = UNSUPPORTED.find((keyword) => Object.hasOwn(object, keyword));
  if (unsupported) throw new Unenforceable(unsupported, 'is not supported');
  const read = keywordsSchema.safeParse(object);
  if (read.success) return read.data;
  throw new Unenforceable(String(read.error.issues[0].path[0]), 'has a value that JSON Schema does not allow');
}
