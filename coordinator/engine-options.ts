// Checks a library caller's options as the command line's parsers check flags.
import { UserError } from '../support/errors.js';
import { checkNumber } from './request.js';
import type { EngineOptions } from './types.js';

function checkChoice(name: string, value: string | undefined, choices: RegExp): void {
  if (value === undefined || new RegExp(`^(${choices.source})$`).test(value)) return;
  throw new UserError(`${name} must match ${choices.source}, not ${JSON.stringify(value)}`);
}

export function checkOptions(options: EngineOptions): void {
  checkChoice('device', options.device, /auto|cpu|metal|cuda|cuda:\d+/);
  checkChoice('spine', options.spine, /bf16|int8/);
  checkChoice('draft', options.draft, /auto|off|ngram|dspark|qwen/);
  checkNumber('threads', options.threads, 1, 1024, true);
  checkNumber('context', options.context, 2, Infinity, true);
  checkNumber('parallel', options.parallel, 1, 1024, true);
  checkNumber('draftWidth', options.draftWidth, 0, 63, true);
  for (const name of ['ramGb', 'vramGb', 'cacheGb', 'stateDirGb'] as const)
    checkNumber(name, options[name], 0, Infinity);
}
