// Gives a command's flags their values from a config file. Each goes through its flag's own parser, and flags win.
import type { Command, Option } from 'commander';
import { readConfigFile, settingKey, type ConfigSetting } from '../../server/config-file.js';
import { messageOf, UserError } from '../../support/errors.js';
import { collect } from '../common/arguments.js';
import { parseDevice } from '../common/engine-flags.js';

function switchOf(text: string): 'on' | 'off' {
  if (/^(true|yes|on)$/i.test(text)) return 'on';
  if (/^(false|no|off)$/i.test(text)) return 'off';
  throw new UserError('Give true or false.');
}

function valueOf(option: Option, values: readonly string[]): unknown {
  if (option.parseArg === collect) return values;
  if (option.parseArg === parseDevice) return parseDevice(values.join(','));
  if (values.length > 1) throw new UserError('Give one value, not a list.');
  if (option.isBoolean()) return switchOf(values[0]) === 'on';
  const text = option.flags.endsWith('<on|off>') ? switchOf(values[0]) : values[0];
  return option.parseArg ? option.parseArg<unknown>(text, undefined) : text;
}

function apply(command: Command, { key, place, values }: ConfigSetting): void {
  const option = command.options.find((candidate) => settingKey(candidate.name()) === key && key !== 'config');
  if (!option) throw new UserError(`${place}: no such setting; "deltafin ${command.name()} --help" lists them`);
  if (command.getOptionValueSource(option.attributeName()) === 'cli') return;
  // A key that starts with # is a YAML comment, and taking it as absent would leave the server open.
  if (values.length === 0 && key === 'apikey')
    throw new UserError(`${place}: it is empty; quote the key, or remove the line`);
  if (values.length === 0) return;
  try {
    command.setOptionValueWithSource(option.attributeName(), valueOf(option, values), 'config');
  } catch (error) {
    throw new UserError(`${place}: ${messageOf(error)}`);
  }
}

export function applyConfigFile(command: Command, path: string): void {
  for (const setting of readConfigFile(path)) apply(command, setting);
}
