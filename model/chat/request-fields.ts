// Gives typed access to a chat request, with errors that name the field at fault.
import { UserError } from '../../support/errors.js';
import { JsonNestingError, JsonSyntaxError, readJson, type Json, type JsonObject } from './json-reader.js';

export class ChatRequestError extends UserError {
  override readonly name = 'ChatRequestError';

  /** `param` is a path such as `messages[2].role`, or null for the request as a whole. */
  constructor(
    readonly param: string | null,
    problem: string,
  ) {
    super(`${param ?? 'the chat request'} ${problem}`);
  }
}

/** An object of the request. Its getters treat null as absent. */
export class Fields {
  readonly json: JsonObject;

  constructor(
    value: Json,
    readonly path: string | null,
  ) {
    if (!(value instanceof Map)) throw new ChatRequestError(path, 'must be a JSON object');
    this.json = value;
  }

  pathOf(key: string): string {
    return this.path === null ? key : `${this.path}.${key}`;
  }

  error(key: string, problem: string): ChatRequestError {
    return new ChatRequestError(this.pathOf(key), problem);
  }

  /** Unlike the getters, this counts a null value as present. */
  has(key: string): boolean {
    return this.json.has(key);
  }

  value(key: string): Json {
    return this.json.get(key) ?? null;
  }

  string(key: string): string | undefined {
    const value = this.value(key) ?? undefined;
    if (value === undefined || typeof value === 'string') return value;
    throw this.error(key, 'must be a string');
  }

  requiredString(key: string): string {
    const value = this.string(key);
    if (value === undefined) throw this.error(key, 'is missing');
    return value;
  }

  oneOf<const Choice extends string>(key: string, choices: readonly Choice[]): Choice {
    const value = this.requiredString(key);
    const choice = choices.find((candidate) => candidate === value);
    if (choice === undefined) throw this.error(key, `must be one of ${choices.join(', ')}`);
    return choice;
  }

  boolean(key: string): boolean | undefined {
    const value = this.value(key) ?? undefined;
    if (value === undefined || typeof value === 'boolean') return value;
    throw this.error(key, 'must be true or false');
  }

  object(key: string): Fields | undefined {
    const value = this.value(key);
    return value === null ? undefined : new Fields(value, this.pathOf(key));
  }

  array(key: string): Json[] {
    const value = this.value(key) ?? [];
    if (Array.isArray(value)) return value;
    throw this.error(key, 'must be an array');
  }

  objects(key: string): Fields[] {
    return this.array(key).map((item, index) => new Fields(item, `${this.pathOf(key)}[${index}]`));
  }
}

/** Reads the text of a JSON object. `path` is its place in the request, or null for the request itself. */
export function readFields(rawJson: string, path: string | null = null): Fields {
  try {
    return new Fields(readJson(rawJson), path);
  } catch (error) {
    if (error instanceof JsonSyntaxError || error instanceof JsonNestingError)
      throw new ChatRequestError(path, error.message);
    throw error;
  }
}
