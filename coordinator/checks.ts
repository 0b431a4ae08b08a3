// Checks of one value from a caller, who may not have had a type checker. An undefined value always passes.
import { inspect } from 'node:util';
import { UserError } from '../support/errors.js';

/** A short spelling on one line, for messages. */
export const describeValue = (value: unknown): string =>
  typeof value === 'string'
    ? JSON.stringify(value.length > 40 ? `${value.slice(0, 40)}…` : value)
    : inspect(value, { depth: 0, maxArrayLength: 3, maxStringLength: 40, breakLength: Infinity }).split('\n', 1)[0];

const isObject = (value: unknown): boolean => Object.prototype.toString.call(value) === '[object Object]';
const isString = (value: unknown): boolean => typeof value === 'string';
const listOf = (isItem: (item: unknown) => boolean) => (value: unknown) => Array.isArray(value) && value.every(isItem);

const TYPES = {
  'a string': isString,
  'true or false': (value: unknown) => typeof value === 'boolean',
  'a function': (value: unknown) => typeof value === 'function',
  'an object': isObject,
  'a list of strings': listOf(isString),
  'a list of numbers': listOf((item) => typeof item === 'number'),
  'a list of objects': listOf(isObject),
  'a string or a list of strings': (value: unknown) => isString(value) || listOf(isString)(value),
  'a string or a list of token ids': (value: unknown) =>
    isString(value) || Array.isArray(value) || (ArrayBuffer.isView(value) && 'length' in value),
  'an AbortSignal': (value: unknown) => typeof value === 'object' && value !== null && 'throwIfAborted' in value,
};

export function checkType(name: string, value: unknown, type: keyof typeof TYPES): void {
  if (value !== undefined && !TYPES[type](value))
    throw new UserError(`${name} must be ${type}, not ${describeValue(value)}`);
}

export function checkNumber(name: string, value: unknown, least: number, most: number, whole = false): void {
  if (value === undefined) return;
  const isNumber = typeof value === 'number' && (whole ? Number.isSafeInteger(value) : Number.isFinite(value));
  if (isNumber && value >= least && value <= most) return;
  const range = most === Infinity ? `of ${least} or more` : `from ${least} to ${most}`;
  throw new UserError(`${name} must be a ${whole ? 'whole ' : ''}number ${range}, not ${describeValue(value)}`);
}

/** Throws a UserError that names the option if its value is wrong. */
export type Check = (name: string, value: unknown) => void;

export const ofType =
  (type: keyof typeof TYPES): Check =>
  (name, value) =>
    checkType(name, value, type);

export const numberFrom =
  (least: number, most = Infinity): Check =>
  (name, value) =>
    checkNumber(name, value, least, most);

export const wholeNumberFrom =
  (least: number, most = Infinity): Check =>
  (name, value) =>
    checkNumber(name, value, least, most, true);

export const matching =
  (choices: RegExp): Check =>
  (name, value) => {
    if (value === undefined || (typeof value === 'string' && new RegExp(`^(${choices.source})$`).test(value))) return;
    throw new UserError(`${name} must match ${choices.source}, not ${describeValue(value)}`);
  };

export function checkEach(options: object, checks: Readonly<Record<string, Check>>): void {
  for (const [name, check] of Object.entries(checks)) check(name, Reflect.get(options, name));
}
