// Defines `deltafin coordinate`, which runs the HTTP server until a signal stops it.
import { once } from 'node:events';
import type { Command } from 'commander';
import type { Server, ServerSettings } from '../../server/server.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { collect, integerIn, numberIn } from '../common/arguments.js';
import { addEngineFlags, engineOptions, type EngineFlags } from '../common/engine-flags.js';
import { warn } from '../common/terminal.js';
import { addRequestFlags } from './request-flags.js';

interface CoordinateFlags extends EngineFlags, ServerSettings, Pick<EngineOptions, 'parallel' | 'stateDirGb'> {
  readonly config?: string;
}

const MIB = 2 ** 20;

function announce({ url, model, info }: Server): void {
  const lines = [
    `Model: ${model}`,
    ...info.memoryPlan,
    `Usable context: ${info.context} tokens for one request; up to ${info.parallel} run at once`,
    `Listening on ${url} (API at /v1, live page at /)`,
  ];
  process.stdout.write(`${lines.join('\n')}\n`);
}

async function coordinate({ config }: CoordinateFlags, command: Command): Promise<void> {
  const [stop, hurry] = [new AbortController(), new AbortController()];
  // While the model loads there is nothing to drain.
  let onSignal = (): void => process.exit(0);
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => onSignal());

  if (config !== undefined) (await import('./config-flags.js')).applyConfigFile(command, config);
  const flags = command.opts<CoordinateFlags>();
  const [{ startServer }, { openEngineShowingProgress }] = await Promise.all([
    import('../../server/server.js'),
    import('../common/engine-progress.js'),
  ]);
  const server = await startServer(
    flags,
    () => openEngineShowingProgress({ ...engineOptions(flags), reuseState: true }),
    warn,
  );

  onSignal = () => (stop.signal.aborted ? hurry : stop).abort();
  announce(server);
  await once(stop.signal, 'abort');
  warn('stopping once the open requests are answered; a second signal drops them');
  await server.drain(hurry.signal);
}

export function registerCoordinate(program: Command): void {
  const command = program
    .command('coordinate')
    .alias('serve')
    .description('serve the model over OpenAI’s and Anthropic’s APIs, with metrics and a live page')
    .option('--config <file>', 'read settings from this YAML or JSON file; flags win')
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .option('--port <n>', 'the port; 0 takes a free one', integerIn(0, 65_535), 8000)
    .option('--api-key <key>', 'require this key for everything but /healthz')
    .option('--allow-unauthenticated', 'listen beyond loopback with no key')
    .option('--allow-host <name>', 'on loopback, also accept this Host header; repeatable', collect)
    .option('--allow-origin <origin>', 'let pages of this origin call the server; repeatable', collect)
    .option('--parallel <n>', 'requests that share a pass', integerIn(1, 1024), 4)
    .option('--queue <n>', 'requests that may wait; more get 429', integerIn(0, 1024), 16)
    .option('--restore-reasoning', 'put back reasoning that a client drops from its history')
    .option('--max-request-bytes <n>', 'the largest request body', integerIn(1, 1024 * MIB), 128 * MIB)
    .option('--keep-alive <seconds>', 'the time between keep-alives of an answer', numberIn(0.01, 3600), 10)
    .option('--stall-timeout <seconds>', 'when stopping, cut a client that stalls this long', numberIn(0.01, 3600), 10)
    .option('--state-dir <dir>', 'keep saved states and stored responses here, so that they survive a restart')
    .option('--state-dir-gb <gb>', 'the most that saved states may take there (default: 20)', numberIn(0))
    .option(
      '--response-memo-entries <n>',
      'answers to remember, finished or cut off; 0 is off',
      integerIn(0, 65_536),
      32,
    )
    .option('--response-memo-bytes <n>', 'memory for them; 0 is off', integerIn(0), 64 * MIB)
    .option('--stored-responses <n>', 'responses of /v1/responses to keep', integerIn(1, 100_000), 1000)
    .option('--stored-response-bytes <n>', 'the most that they may take, as JSON', integerIn(1), 128 * MIB);
  addEngineFlags(addRequestFlags(command)).action(coordinate);
}
