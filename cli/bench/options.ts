// Lets `bench` take some of another command's flags, so that they mean and parse the same.
import { Command, type Option } from 'commander';
import { registerRun } from '../run/command.js';

export function runOption(name: string): Option {
  const program = new Command();
  registerRun(program);
  const option = program.commands[0].options.find((candidate) => candidate.name() === name);
  if (!option) throw new Error(`run has no --${name}`);
  return option;
}
