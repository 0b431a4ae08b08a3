// The command line: registers every command, and turns any failure into one line on stderr.
import { Command, CommanderError } from 'commander';
import { codeOf, messageOf } from '../support/errors.js';
import { readPackageFacts } from '../support/package-root.js';
import { registerBatch } from './batch/command.js';
import { registerBench } from './bench/command.js';
import { registerChat } from './chat/command.js';
import { registerConformance } from './conformance.js';
import { registerConvertSpine } from './convert-spine-int8.js';
import { registerCoordinate } from './coordinate/command.js';
import { registerDoctor } from './doctor.js';
import { registerPlacement } from './placement/command.js';
import { registerRun } from './run/command.js';
import { registerScore } from './score/command.js';
import { registerService } from './service/command.js';
import { registerSetup } from './setup/command.js';
import { warn } from './common/terminal.js';
import { registerTokenize } from './tokenize.js';
import { registerUpgrade } from './upgrade.js';
import { registerUpstreamCommands } from './upstream/command-lines.js';
import { registerWarmExpertCache } from './warm-expert-cache.js';

const { version, description } = readPackageFacts();

const program = new Command('deltafin')
  .description(description)
  .version(version)
  .enablePositionalOptions()
  .exitOverride()
  .configureOutput({ outputError: (text) => warn(text.replace(/^error: /, '')) });

for (const register of [
  registerRun,
  registerChat,
  registerScore,
  registerBatch,
  registerCoordinate,
  registerService,
  registerSetup,
  registerPlacement,
  registerWarmExpertCache,
  registerConvertSpine,
  registerTokenize,
  registerBench,
  registerDoctor,
  registerConformance,
  registerUpgrade,
  registerUpstreamCommands,
]) {
  register(program);
}

process.stdout.on('error', (error) => {
  if (codeOf(error) === 'EPIPE') process.exit(0); // A reader such as `head` has seen enough.
  warn(`cannot write to stdout (${messageOf(error)}); free some space, or send the output elsewhere`);
  process.exit(1);
});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode;
  } else {
    warn(messageOf(error));
    if (process.env.DELTAFIN_DEBUG) console.error(error);
    process.exitCode = 1;
  }
}
