// `deltafin warm-expert-cache`: lists the experts that a streaming install lacks, and fetches the most used.
import type { Command } from 'commander';
import type { RankedExpert, WarmPlan } from '../setup/stream/warm.js';
import { formatBytes, sum } from '../support/units.js';
import { collect, integerIn } from './common/arguments.js';
import { withProgress, workersOption } from './setup/progress.js';
import { warn } from './common/terminal.js';

interface WarmFlags {
  readonly modelRoot?: string;
  readonly trace?: readonly string[];
  readonly fetch?: number;
  readonly show: number;
  readonly workers: number;
  readonly json?: boolean;
}

function describe({ geometry, totalUses }: WarmPlan, experts: readonly RankedExpert[]): string {
  const share = (100 * sum(experts.map(({ uses }) => uses))) / (totalUses || 1);
  return `${experts.length} experts (${formatBytes(experts.length * geometry.expertBytes)}, ${share.toFixed(1)}% of the traced reads)`;
}

async function warmExpertCache(flags: WarmFlags): Promise<void> {
  const { resolveInstall } = await import('../setup/open/resolve.js');
  const { planWarming, warm } = await import('../setup/stream/warm.js');
  const plan = planWarming(resolveInstall(flags).root, flags.trace, warn);
  const top = plan.missing.slice(0, flags.show);
  if (!flags.json) {
    console.log(`Not on disk: ${describe(plan, plan.missing)}.`);
    for (const { layer, expert, uses } of top) console.log(`  L${layer}-E${expert}`.padEnd(13), Math.round(uses));
  }
  const fetched = await withProgress(({ onProgress, onWarning }) =>
    warm(plan, flags.fetch ?? 0, {
      ...flags,
      onWarning,
      onProgress: (done, total) => onProgress('experts', done, total),
    }),
  );
  if (flags.json) console.log(JSON.stringify({ missing: plan.missing.length, top, fetched: fetched.length }));
  else if (flags.fetch !== undefined) console.log(`Fetched ${describe(plan, fetched)}.`);
  else if (top.length > 0) console.log('--fetch N downloads the first N.');
}

export function registerWarmExpertCache(program: Command): void {
  program
    .command('warm-expert-cache')
    .description('rank the experts that a --stream install lacks, and fetch the likeliest')
    .option('--model-root <dir>', 'the model (default: DELTAFIN_ROOT, or the installed model)')
    .option(
      '--trace <file>',
      'a router trace or usage file; repeatable (default: k3-meta/router_trace*.jsonl)',
      collect,
    )
    .option('--fetch <n>', 'download the first N (default: only plan)', integerIn(0))
    .option('--show <n>', 'how many to list', integerIn(0), 20)
    .addOption(workersOption())
    .option('--json', 'print one JSON object')
    .action(warmExpertCache);
}
