// The progress of downloads and hash checks: a bar on a terminal, and a line a minute in a log.
import { Option } from 'commander';
import { formatBytes, formatRate } from '../../support/units.js';
import { integerIn } from '../common/arguments.js';
import { progressBar, warn, type ProgressBar } from '../common/terminal.js';

export const workersOption = (): Option =>
  new Option('--workers <n>', 'parallel connections').default(8).argParser(integerIn(1, 16));

export interface ByteProgress {
  readonly onProgress: (label: string, done: number, total: number) => void;
  readonly onWarning: (message: string) => void;
}

function logLines(label: string): ProgressBar {
  let last: { readonly time: number; readonly done: number } | undefined;
  return {
    update(done, total) {
      const time = Date.now();
      if (last && time - last.time < 60_000) return;
      if (last && done > last.done) {
        const rate = ((done - last.done) * 1000) / (time - last.time);
        const minutes = Math.ceil((total - done) / rate / 60);
        warn(`${label}: ${formatBytes(done)} of ${formatBytes(total)}, ${formatRate(rate)}, ${minutes} min left`);
      }
      last = { time, done };
    },
    stop: () => undefined,
  };
}

export async function withProgress<Result>(action: (progress: ByteProgress) => Promise<Result>): Promise<Result> {
  let shown: { readonly label: string; readonly bar: ProgressBar } | undefined;
  const onProgress = (label: string, done: number, total: number): void => {
    if (shown?.label !== label) {
      shown?.bar.stop();
      shown = { label, bar: process.stderr.isTTY ? progressBar(label, formatBytes) : logLines(label) };
    }
    shown.bar.update(done, total);
  };
  const onWarning = (message: string): void => {
    shown?.bar.stop();
    warn(message);
  };
  try {
    return await action({ onProgress, onWarning });
  } finally {
    shown?.bar.stop();
  }
}
