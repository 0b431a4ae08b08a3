// Flags that the bench commands share. Those taken from `run` mean and parse the same as there.
import { Command, type Option } from 'commander';
import { oneOf } from '../common/arguments.js';
import { registerRun } from '../run/command.js';

export function runOption(name: string): Option {
  const program = new Command();
  registerRun(program);
  const option = program.commands[0].options.find((candidate) => candidate.name() === name);
  if (!option) throw new Error(`run has no --${name}`);
  return option;
}

/** Parses a list of `choices`, with commas between them. */
export const someOf =
  <const Choice extends string>(choices: readonly Choice[]) =>
  (text: string): Choice[] =>
    text.split(',').map(oneOf(choices));
