// A JSON reader that keeps what JSON.parse loses and the prompt needs: member order and the spelling of numbers.

export const MAX_NESTING = 256;

export class JsonNumber {
  constructor(readonly source: string) {}
}
export type JsonObject = Map<string, Json>;
export type Json = null | boolean | string | JsonNumber | Json[] | JsonObject;

export interface JsonMember {
  readonly key: string;
  readonly value: Json;
  /** The value as it was written. */
  readonly source: string;
}

export class JsonSyntaxError extends Error {}
export class JsonNestingError extends Error {}

const SPACE = /[ \t\r\n]*/y;
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const NON_FINITE = /NaN|-?Infinity/y;
const LITERAL = /null|true|false/y;

class Reader {
  #at = 0;

  /** `lenient` also takes raw control characters in strings, NaN and Infinity. */
  constructor(
    private readonly text: string,
    private readonly lenient: boolean,
  ) {}

  value(depth: number): Json {
    const next = this.#peek();
    if (next === '"') return this.#string();
    if (next === '{') return new Map(this.members(depth).map(({ key, value }) => [key, value]));
    if (next === '[') return this.#list('[', ']', depth, () => this.value(depth + 1));
    const literal = this.#match(LITERAL);
    if (literal) return literal === 'null' ? null : literal === 'true';
    const number = this.#match(NUMBER) ?? (this.lenient ? this.#match(NON_FINITE) : undefined);
    return number ? new JsonNumber(number) : this.#fail('a value');
  }

  members(depth: number): JsonMember[] {
    return this.#list('{', '}', depth, () => {
      const key = this.#string();
      this.#expect(':');
      this.#peek();
      const start = this.#at;
      const value = this.value(depth + 1);
      return { key, value, source: this.text.slice(start, this.#at) };
    });
  }

  end(): void {
    if (this.#peek() !== '') this.#fail('the end');
  }

  #list<Item>(open: string, close: string, depth: number, item: () => Item): Item[] {
    if (depth >= MAX_NESTING) throw new JsonNestingError(`nests deeper than the limit of ${MAX_NESTING} levels`);
    this.#expect(open);
    const items: Item[] = [];
    if (this.#take(close)) return items;
    do items.push(item());
    while (this.#take(','));
    this.#expect(close);
    return items;
  }

  #string(): string {
    this.#expect('"');
    const { text } = this;
    let end = this.#at;
    while (end < text.length && text[end] !== '"') end += text[end] === '\\' ? 2 : 1;
    let source = text.slice(this.#at - 1, end + 1);
    if (this.lenient)
      source = source.replace(/\\[^]|[^ -\uffff]/g, (part) =>
        part.length > 1 ? part : JSON.stringify(part).slice(1, -1),
      );
    try {
      const value = JSON.parse(source) as string;
      this.#at = end + 1;
      return value;
    } catch {
      return this.#fail('a well-formed string');
    }
  }

  /** Skips whitespace and returns the next character, which is empty at the end of the text. */
  #peek(): string {
    this.#match(SPACE);
    return this.text.charAt(this.#at);
  }

  #take(character: string): boolean {
    const isNext = this.#peek() === character;
    if (isNext) this.#at++;
    return isNext;
  }

  #expect(character: string): void {
    if (!this.#take(character)) this.#fail(`'${character}'`);
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const found = pattern.exec(this.text)?.[0];
    this.#at += found?.length ?? 0;
    return found;
  }

  #fail(expected: string): never {
    throw new JsonSyntaxError(`is not valid JSON: expected ${expected} at character ${this.#at + 1}`);
  }
}

/** Reads strict JSON. A repeated key keeps its first place and its last value. */
export function readJson(text: string): Json {
  const reader = new Reader(text, false);
  const value = reader.value(0);
  reader.end();
  return value;
}

/** The members of the object that `text` begins with, repeats included, read leniently. Undefined if there is none. */
export function readLeadingObject(text: string): JsonMember[] | undefined {
  try {
    return new Reader(text, true).members(0);
  } catch (error) {
    if (error instanceof JsonSyntaxError) return undefined;
    throw error;
  }
}

/** The inverse of `readJson`: compact text, with members in their order and numbers as they were spelled. */
export function writeJson(value: Json): string {
  if (value instanceof JsonNumber) return value.source;
  if (Array.isArray(value)) return `[${value.map(writeJson).join(',')}]`;
  if (!(value instanceof Map)) return JSON.stringify(value);
  return `{${[...value].map(([key, item]) => `${JSON.stringify(key)}:${writeJson(item)}`).join(',')}}`;
}

/** The value as JSON.parse would give it. */
export const plainJson = (value: Json): unknown => JSON.parse(writeJson(value));
