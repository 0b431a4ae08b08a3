// Lets command lines written for upstream (gavamedia/deltafin) work, or say what replaces them. docs/upstream.md agrees.
import { Option, type Command } from 'commander';
import { messageOf, UserError } from '../../support/errors.js';
import { warn } from '../common/terminal.js';
import { FLAG_VARIABLES, RETIRED_COMMANDS, RETIRED_FLAGS, RETIRED_VARIABLES } from './names.js';

const RUNS_MODEL = ['run', 'chat', 'score', 'coordinate'];

const optionOf = (command: Command, flag: string): Option | undefined =>
  command.options.find((option) => option.long === flag);

function addRetiredFlags(command: Command): void {
  for (const { commands, flags, advice, isHarmless } of RETIRED_FLAGS) {
    for (const option of commands.includes(command.name()) ? flags.map((flag) => new Option(flag)) : []) {
      command.addOption(option.hideHelp()).on(`option:${option.name()}`, () => {
        if (!isHarmless) throw new UserError(`--${option.name()} is upstream's: ${advice}`);
        warn(`--${option.name()} is ignored: ${advice}`);
      });
    }
  }
}

/** A flag or a config file wins over its variable. */
function applyVariables(command: Command): void {
  for (const [variable, flag] of FLAG_VARIABLES) {
    const [text, option] = [process.env[variable]?.trim(), optionOf(command, flag)];
    if (!text || !option || command.getOptionValueSource(option.attributeName()) === 'cli') continue;
    if (variable === 'K3_TRACE_PATH' && process.env.K3_TRACE?.trim().toLowerCase() === 'off') continue;
    if (flag === '--reasoning-effort' && command.name() === 'run' && !command.getOptionValue('chat')) continue;
    try {
      command.setOptionValueWithSource(
        option.attributeName(),
        option.parseArg?.<unknown>(text, undefined) ?? text,
        'env',
      );
    } catch (error) {
      throw new UserError(`${variable}=${text} is invalid. ${messageOf(error)}`);
    }
  }
}

function checkVariables(command: Command): void {
  for (const { commands, names, advice, isNeedless } of RETIRED_VARIABLES) {
    if (!commands.includes(command.name()) || isNeedless?.()) continue;
    for (const name of names.filter((variable) => process.env[variable])) warn(`${name} is ignored: ${advice}`);
  }
}

export function registerUpstreamCommands(program: Command): void {
  for (const command of program.commands) {
    addRetiredFlags(command);
    command.hook('preAction', () => {
      if (RUNS_MODEL.includes(command.name())) applyVariables(command);
      checkVariables(command);
    });
  }
  for (const [name, advice] of RETIRED_COMMANDS) {
    program
      .command(name, { hidden: true })
      .helpOption(false)
      .allowUnknownOption()
      .allowExcessArguments()
      .action(() => {
        throw new UserError(`${name} is upstream's command: ${advice}`);
      });
  }
  // Upstream's default command is run. Commander's own default command would also swallow misspelt commands.
  if (/^--(?!help$|version$)./.test(process.argv.at(2) ?? '')) process.argv.splice(2, 0, 'run');
}
