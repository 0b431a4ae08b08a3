// `deltafin bench server`: the server's benchmarks, on the bundled miniature.
import type { Command } from 'commander';
import { integerIn, oneOf } from '../common/arguments.js';

const PARTS = ['reuse', 'batching', 'health', 'soak'] as const;

interface BenchServerFlags {
  readonly only?: (typeof PARTS)[number];
  readonly requests: number;
  readonly json?: boolean;
}

async function benchServer({ only, requests, json }: BenchServerFlags): Promise<void> {
  const [sharing, health, soak] = await Promise.all([
    import('../../bench/server/sharing.js'),
    import('../../bench/server/health.js'),
    import('../../bench/server/soak.js'),
  ]);
  const results: Record<string, unknown> = {};
  async function run<Result>(
    part: (typeof PARTS)[number],
    measure: () => Promise<Result>,
    describe: (result: Result) => string,
  ): Promise<void> {
    if (only !== undefined && only !== part) return;
    const result = await measure();
    results[part] = result;
    if (!json) process.stdout.write(`${describe(result)}\n`);
  }
  await run('reuse', sharing.benchTenthTurn, sharing.describeTenthTurn);
  await run('batching', sharing.benchBatching, sharing.describeBatching);
  await run('health', health.benchHealth, health.describeHealth);
  await run('soak', () => soak.benchSoak(requests), soak.describeSoak);
  if (json) process.stdout.write(`${JSON.stringify(results)}\n`);
}

export function registerBenchServer(bench: Command): void {
  bench
    .command('server')
    .description('measure state reuse, batching, /healthz under load and a soak, on the bundled k3-mini')
    .option('--only <part>', PARTS.join(', '), oneOf(PARTS))
    .option('--requests <n>', 'requests in the soak', integerIn(10), 2000)
    .option('--json', 'print one JSON object')
    .action(benchServer);
}
