// Defines `deltafin batch`, which answers a file of API requests with as many as possible in each pass.
import { InvalidArgumentError, type Command } from 'commander';
import type { BatchCount, BatchSettings } from '../../server/batch/batch.js';
import type { Shard } from '../../server/batch/requests.js';
import type { ServedModel } from '../../server/rules.js';
import { UserError } from '../../support/errors.js';
import { keepHeapsSmall } from '../../support/small-heaps.js';
import { integerIn } from '../common/arguments.js';
import { addEngineFlags, engineOptions, type EngineFlags } from '../common/engine-flags.js';
import { warn } from '../common/terminal.js';
import { addRequestFlags } from '../coordinate/request-flags.js';
import { showProgress } from './progress.js';

interface BatchFlags extends EngineFlags, Omit<BatchSettings, 'input' | 'out' | 'shard'> {
  readonly out?: string;
  readonly shard?: Shard;
  readonly check?: boolean;
}

const MAX_LISTED_BAD_LINES = 20;

function parseShard(text: string): Shard {
  const [index, count] = /^(\d{1,6})\/(\d{1,6})$/.exec(text.trim())?.slice(1).map(Number) ?? [0, 0];
  if (index < count) return { index, count };
  throw new InvalidArgumentError('Give I/N with I from 0 to N - 1, such as 0/4.');
}

/** Reads the model's small files only. Without --context, a prompt is checked against the longest context there is. */
async function describeModel(flags: EngineFlags): Promise<ServedModel> {
  const [{ resolveInstall }, { readConfig }] = await Promise.all([
    import('../../setup/open/resolve.js'),
    import('../../model/config.js'),
  ]);
  const { root } = resolveInstall(flags);
  const { vocabulary, maxPositions } = readConfig(root);
  // Only the weights show whether this is the miniature, so its name passes here and is checked again once they are loaded.
  return { modelRoot: root, vocabulary, context: flags.context ?? maxPositions, isMiniature: true };
}

function badLineReporter(input: string): (line: number, message: string) => void {
  let listed = 0;
  return (line, message) => {
    if (++listed <= MAX_LISTED_BAD_LINES) warn(`${input}, line ${line}: ${message}`);
    else if (listed === MAX_LISTED_BAD_LINES + 1) warn('more lines are bad, and are not listed here');
  };
}

const summary = ({ total, earlier, answered, refused }: BatchCount): string =>
  `${total} requests: ${answered} answered, ${refused} refused` + (earlier > 0 ? `, ${earlier} done earlier` : '');

async function batch(input: string, flags: BatchFlags): Promise<void> {
  const { out, shard = { index: 0, count: 1 } } = flags;
  if (!out && !flags.check) throw new UserError('give --out FILE for the results, or --check');
  const [{ checkBatch, runBatch }, { openEngineShowingProgress }] = await Promise.all([
    import('../../server/batch/batch.js'),
    import('../common/engine-progress.js'),
  ]);
  keepHeapsSmall();
  const settings = { ...flags, input, shard };
  const checking = { model: await describeModel(flags), onBadLine: badLineReporter(input) };
  if (!out || flags.check) {
    const { total, refused } = await checkBatch(settings, checking);
    if (refused > 0) throw new UserError(`${refused} of the ${total} requests would be refused`);
    warn(`all ${total} requests are sound`);
    return;
  }
  let stopProgress = (): void => undefined;
  const running = runBatch(
    { ...settings, out },
    {
      ...checking,
      openEngine: () => openEngineShowingProgress({ ...engineOptions(flags), throughput: true, reuseState: true }),
      onStart: (count) => (stopProgress = showProgress(count)),
    },
  );
  warn(`${summary(await running.finally(() => stopProgress()))}; the results are in ${out}`);
}

export function registerBatch(program: Command): void {
  const command = program
    .command('batch')
    .description('answer a file of requests in OpenAI’s batch format; the same command resumes')
    .argument('<file>', 'JSON Lines of {custom_id, method, url, body}')
    .option('--out <file>', 'where the results go')
    .option('--shard <i/n>', 'take only every nth request, starting at the ith, from 0', parseShard)
    .option('--check', 'only check the requests')
    .option('--parallel <n>', 'the most requests in a pass (default: what memory holds)', integerIn(1, 1024));
  addEngineFlags(addRequestFlags(command)).action(batch);
}
