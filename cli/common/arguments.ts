// Parsers of flag values, for commander.
import { InvalidArgumentError } from 'commander';

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

function numberParser(kind: string, accepts: (value: number) => boolean, min: number, max: number) {
  return (text: string): number => {
    const value = DECIMAL.test(text.trim()) ? Number(text) : NaN;
    if (accepts(value) && value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give ${kind} ${max === Infinity ? `of ${min} or more` : `from ${min} to ${max}`}.`);
  };
}

export const integerIn = (min: number, max = Infinity): ((text: string) => number) =>
  numberParser('a whole number', Number.isSafeInteger, min, max);

export const numberIn = (min: number, max = Infinity): ((text: string) => number) =>
  numberParser('a number', Number.isFinite, min, max);

/** One of `choices`, in any letter case. */
export function oneOf<const Choice extends string>(choices: readonly Choice[]): (text: string) => Choice {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text.trim().toLowerCase());
    if (choice === undefined) throw new InvalidArgumentError(`Give one of ${choices.join(', ')}.`);
    return choice;
  };
}

/** Gathers the values of a flag that may be repeated. */
export const collect = (value: string, earlier: readonly string[] = []): string[] => [...earlier, value];
