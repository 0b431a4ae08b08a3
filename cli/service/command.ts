// Defines `deltafin service`, which takes the flags of `coordinate` and prints a service that runs it with them.
import { Command } from 'commander';
import { oneOf } from '../common/arguments.js';
import { registerCoordinate } from '../coordinate/command.js';
import type { GivenFlag } from './print.js';

export function registerService(program: Command): void {
  const command = program
    .command('service')
    .description('print a systemd unit or a launchd plist that keeps "deltafin coordinate" running with these flags')
    .option('--format <name>', 'systemd or launchd (default: this system’s)', oneOf(['systemd', 'launchd']));

  const holder = new Command();
  registerCoordinate(holder);
  // The values as typed, since parsed ones cannot always be spelt again.
  const given: GivenFlag[] = [];
  for (const option of holder.commands[0].options) {
    command.addOption(option).on(`option:${option.name()}`, (value?: string) => given.push([option.name(), value]));
  }
  command.action(async () => (await import('./print.js')).printService(command, given));
}
