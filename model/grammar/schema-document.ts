// One JSON Schema with its references. It resolves `$ref`, `allOf`, `anyOf`, `oneOf` and `enum` one level of the value
// at a time, into a list of shapes of which the value has to fit one.
import { Unenforceable } from './demand.js';
import { isObject, isSchema, readKeywords, type JsonObject, type Keywords, type Schema } from './keywords.js';
import { shapeOf, type Shape } from './shape.js';

const MAX_NESTING = 128;
const MAX_VALUES = 100_000;
/** For one value, and for the whole schema. */
const MAX_ALTERNATIVES = 1024;
const MAX_EXPANSIONS = 200_000;
/** How many levels of required properties may tell the branches of a `oneOf` apart. */
const DISCRIMINATOR_DEPTH = 2;

/** Keywords that all hold. */
type Alternative = readonly Keywords[];

function checkSize(root: unknown): void {
  let level = [root];
  for (let depth = 0, values = 0; level.length > 0; depth++) {
    if (depth > MAX_NESTING)
      throw new Unenforceable(undefined, `it nests deeper than the limit of ${MAX_NESTING} levels`);
    values += level.length;
    if (values > MAX_VALUES) throw new Unenforceable(undefined, `it holds more than the limit of ${MAX_VALUES} values`);
    level = level.flatMap((value) => (isScalar(value) ? [] : Object.values(value as JsonObject)));
  }
}

const isScalar = (value: unknown): boolean => typeof value !== 'object' || value === null;

/** The schema that only this array or object satisfies. */
function schemaOfConstant(value: unknown): Schema {
  if (Array.isArray(value)) {
    return { type: 'array', prefixItems: value.map(schemaOfConstant), items: false, minItems: value.length };
  }
  if (!isObject(value)) return { const: value };
  const properties = Object.fromEntries(Object.entries(value).map(([name, item]) => [name, schemaOfConstant(item)]));
  return { type: 'object', properties, required: Object.keys(value), additionalProperties: false };
}

export class SchemaDocument {
  readonly root: Schema;
  readonly #numbers = new Map<Schema, number>();
  readonly #alternatives = new Map<JsonObject, readonly Alternative[] | 'being expanded'>();
  readonly #unchecked: (readonly Alternative[])[][] = [];
  #expansions = 0;
  #hasInnerId = false;
  #hasReference = false;

  constructor(root: unknown) {
    if (!isSchema(root)) throw new Unenforceable(undefined, 'a schema must be an object');
    checkSize(root);
    this.root = root;
  }

  /** Equal for the same schemas, in any order. Empty if they allow any value. */
  keyOf(schemas: readonly Schema[]): string {
    const constraining = schemas.filter((schema) => schema !== true);
    for (const schema of constraining) if (!this.#numbers.has(schema)) this.#numbers.set(schema, this.#numbers.size);
    return [...new Set(constraining.map((schema) => this.#numbers.get(schema)))].sort().join();
  }

  /** The shapes of the values that satisfy all of `schemas`. */
  shapes(schemas: readonly Schema[]): Shape[] {
    const alternatives = this.#combine(schemas.map((schema) => this.#expand(schema)));
    // Checking a `oneOf` looks into its properties, which may lead back to it, so that waits until it is expanded.
    for (let branches; (branches = this.#unchecked.pop());) this.#checkDisjoint(branches);
    return alternatives.map(shapeOf);
  }

  #combine(factors: readonly (readonly Alternative[])[]): readonly Alternative[] {
    return factors.reduce<readonly Alternative[]>(
      (all, factor) => {
        const count = all.length * factor.length;
        if (count > MAX_ALTERNATIVES) {
          throw new Unenforceable('anyOf', `gives one value more than the limit of ${MAX_ALTERNATIVES} alternatives`);
        }
        this.#expansions += count;
        if (this.#expansions > MAX_EXPANSIONS) throw new Unenforceable('anyOf', 'has too many combinations');
        return all.flatMap((left) => factor.map((right) => [...new Set([...left, ...right])]));
      },
      [[]],
    );
  }

  #expand(schema: Schema, depth = 0): readonly Alternative[] {
    if (typeof schema === 'boolean') return schema ? [[]] : [];
    const known = this.#alternatives.get(schema);
    if (known === 'being expanded') throw new Unenforceable('$ref', 'refers to itself with no object or array between');
    if (known) return known;
    if (depth > MAX_NESTING) throw new Unenforceable('$ref', `is followed more than the limit of ${MAX_NESTING} times`);
    this.#alternatives.set(schema, 'being expanded');
    const alternatives = this.#combine(this.#factors(schema, (inner) => this.#expand(inner, depth + 1)));
    this.#alternatives.set(schema, alternatives);
    return alternatives;
  }

  /** For each keyword that offers a choice, the alternatives that it offers. */
  #factors(schema: JsonObject, expand: (inner: Schema) => readonly Alternative[]): (readonly Alternative[])[] {
    const { $ref, allOf = [], anyOf, oneOf, not = false, enum: listed, const: constant, ...own } = readKeywords(schema);
    // Generators write `not: {}` for a value that must be absent.
    if (isObject(not) && Object.keys(not).length > 0) throw new Unenforceable('not', 'is not supported');
    this.#hasInnerId ||= schema !== this.root && typeof schema.$id === 'string' && !schema.$id.startsWith('#');
    this.#hasReference ||= $ref !== undefined;
    if (this.#hasInnerId && this.#hasReference)
      throw new Unenforceable('$id', 'is not supported inside a schema with $ref');

    const factors: (readonly Alternative[])[] = [not === false ? [[own]] : [], ...allOf.map((inner) => expand(inner))];
    if ($ref !== undefined) factors.push(expand(this.#resolve($ref)));
    if (anyOf) factors.push(anyOf.flatMap((inner) => expand(inner)));
    if (oneOf) {
      const branches = oneOf.map((inner) => expand(inner));
      this.#unchecked.push(branches.map((branch) => this.#combine([[[own]], branch])));
      factors.push(branches.flat());
    }
    for (const values of [listed, constant === undefined ? undefined : [constant]]) {
      if (!values) continue;
      const composites = values.filter((value) => !isScalar(value)).map(schemaOfConstant);
      factors.push([[{ enum: values.filter(isScalar) }], ...composites.flatMap((inner) => expand(inner))]);
    }
    return factors;
  }

  #resolve(reference: string): Schema {
    let target: unknown = /^#(\/|$)/.test(reference) ? this.root : undefined;
    try {
      for (const step of decodeURIComponent(reference).split('/').slice(1)) {
        const name = step.replaceAll('~1', '/').replaceAll('~0', '~');
        target = !isScalar(target) && Object.hasOwn(target as object, name) ? (target as JsonObject)[name] : undefined;
      }
    } catch {
      target = undefined;
    }
    if (isSchema(target)) return target;
    throw new Unenforceable(
      '$ref',
      `is ${JSON.stringify(reference.slice(0, 80))}, which is no path within this schema`,
    );
  }

  /** A `oneOf` is enforced as an `anyOf`, which is the same only when no value fits two of its branches. */
  #checkDisjoint(branches: readonly (readonly Alternative[])[]): void {
    for (const [at, branch] of branches.entries()) {
      for (const other of branches.slice(0, at)) {
        if (this.#isImpossible(this.#combine([branch, other]), DISCRIMINATOR_DEPTH)) continue;
        throw new Unenforceable(
          'oneOf',
          'has branches that no type, constant or required property tells apart; use anyOf',
        );
      }
    }
  }

  /** True only when it is certain that no value fits. */
  #isImpossible(alternatives: readonly Alternative[], depth: number): boolean {
    return alternatives.map(shapeOf).every(({ types, values, object }) => {
      if (types.size === 0 || values?.length === 0) return true;
      if (depth === 0 || types.size > 1 || !types.has('object')) return false;
      return [...object.required].some((name) => {
        const factors = (object.properties.get(name) ?? []).map((schema) => this.#expand(schema));
        return this.#isImpossible(this.#combine(factors), depth - 1);
      });
    });
  }
}
