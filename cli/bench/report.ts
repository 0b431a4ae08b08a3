// `deltafin bench report`.
import { basename } from 'node:path';
import type { Command } from 'commander';
import { UserError } from '../../support/errors.js';
import { REPORT } from '../../support/report/kind.js';

const MAX_RUNS = 32;

async function writeReport(files: readonly string[], { out }: { readonly out: string }): Promise<void> {
  if (files.length > MAX_RUNS) throw new UserError(`a report holds at most ${MAX_RUNS} runs`);
  const { checkOutput, replaceOutput } = await import('../../support/output-file.js');
  checkOutput(out, REPORT);
  const { loadRun } = await import('../../bench/harness/record.js');
  // A run that the user did not name is called by the time at which it was saved, which reads badly as a label.
  const names = files.map((file, at) =>
    basename(file)
      .replace(/\.json(\.gz)?$/i, '')
      .replace(/^\d{4}-\d\d-\d\dT[\d-]+Z$/, `run ${at + 1}`),
  );
  const areDistinct = new Set(names).size === names.length;
  const runs = files.map((file, at) => ({
    name: areDistinct ? names[at] : `${at + 1} ${names[at]}`,
    run: loadRun(file),
  }));

  const { reportPage } = await import('../../bench/harness/report.js');
  await replaceOutput(out, REPORT, reportPage(runs));
  console.log(`Wrote ${out}`);
}

export function registerBenchReport(bench: Command): void {
  bench
    .command('report')
    .description('draw and compare saved runs as one HTML file')
    .argument('<run...>', 'files that "deltafin bench" saved')
    .option('--out <file>', 'the page to write', 'bench-report.html')
    .action(writeReport);
}
