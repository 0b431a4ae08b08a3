// Reads `--arm NAME=FLAGS`: the flags of one variant, laid over those of the command line.
import { Command } from 'commander';
import type { ArmOrder } from '../../bench/harness/harness.js';
import { messageOf, UserError } from '../../support/errors.js';
import { addEngineFlags, engineOptions, type EngineFlags } from '../common/engine-flags.js';

export interface ArmFlags extends EngineFlags {
  readonly monitoring?: boolean;
}

const NAME = /^[\p{L}\p{N}][\p{L}\p{N} _.+-]{0,39}$/u;
const QUOTED = /"([^"]*)"|'([^']*)'|\\(.)/gs;

export const addArmFlags = (command: Command): Command =>
  addEngineFlags(command).option('--monitoring', 'keep the Prometheus metrics, and scrape them every second');

/** Splits at spaces, with a shell's quotes and backslashes and none of its expansions. */
function wordsOf(text: string): string[] {
  if (/["'\\]/.test(text.replace(QUOTED, ''))) throw new UserError('a quote is not closed');
  const words = text.match(/(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\])+/gs) ?? [];
  return words.map((word) => word.replace(QUOTED, '$1$2$3'));
}

function parseFlags(name: string, text: string): ArmFlags {
  const command = addArmFlags(new Command())
    .helpOption(false)
    .exitOverride()
    .configureOutput({ outputError: () => undefined });
  try {
    return command.parse(wordsOf(text), { from: 'user' }).opts<ArmFlags>();
  } catch (error) {
    throw new UserError(`--arm ${name}: ${messageOf(error).replace(/^error: /, '')}`);
  }
}

function armOf(name: string, flags: ArmFlags): ArmOrder {
  const values: Partial<Record<string, unknown>> = { ...flags };
  const given = addEngineFlags(new Command()).options.filter((option) => values[option.attributeName()] !== undefined);
  const named = given.map((option) => [option.name(), values[option.attributeName()]]);
  return {
    name,
    flags: Object.fromEntries(named) as ArmOrder['flags'],
    monitoring: flags.monitoring ?? false,
    options: engineOptions(flags),
  };
}

export function parseArms(specs: readonly string[], base: ArmFlags): ArmOrder[] {
  if (specs.length === 0) return [armOf('default', base)];
  const names = new Set<string>();
  return specs.map((spec) => {
    const [first, ...rest] = spec.split('=');
    const name = first.trim();
    if (!NAME.test(name)) {
      throw new UserError(`--arm ${spec} needs a short plain name first, as in --arm 'cold=--cache-gb 0'`);
    }
    if (/^peer( \d+)?$/.test(name)) throw new UserError(`--arm ${name}: that name is kept for --peer`);
    if (names.has(name)) throw new UserError(`two arms are named ${name}`);
    names.add(name);
    return armOf(name, { ...base, ...parseFlags(name, rest.join('=')) });
  });
}
