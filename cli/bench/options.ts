// Flags that the bench commands share. Those taken from `run` mean and parse the same as there.
import { Command, InvalidArgumentError, Option } from 'commander';
import { oneOf } from '../common/arguments.js';
import { parseDevice } from '../common/engine-flags.js';
import { registerRun } from '../run/command.js';

export function runOption(name: string): Option {
  const program = new Command();
  registerRun(program);
  const option = program.commands[0].options.find((candidate) => candidate.name() === name);
  if (!option) throw new Error(`run has no --${name}`);
  return option;
}

/** For a benchmark that runs on a single device. */
export const oneDeviceOption = (): Option =>
  new Option('--device <name>', 'auto, cpu, cuda, cuda:N or metal (default: auto)').argParser((text) => {
    const device = parseDevice(text);
    if (device.includes(',')) throw new InvalidArgumentError('This benchmark runs on one device.');
    return device;
  });

/** Parses a list of `choices`, with commas between them. */
export const someOf =
  <const Choice extends string>(choices: readonly Choice[]) =>
  (text: string): Choice[] =>
    text.split(',').map(oneOf(choices));
