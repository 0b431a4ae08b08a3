// What commands show on stderr.
import cliProgress from 'cli-progress';

/** One line, with no control character: messages quote file names and other text of unknown origin. */
export function warn(message: string): void {
  process.stderr.write(`deltafin: ${message.trim().replace(/\s*\p{Cc}[\s\p{Cc}]*/gu, ' ')}\n`);
}

export interface ProgressBar {
  update(done: number, total: number): void;
  /** Erases the bar. A later `update` draws it anew. */
  stop(): void;
}

/** Draws only on a terminal. `describe` words the amounts, as `formatBytes` does. */
export function progressBar(label: string, describe: (amount: number) => string = String): ProgressBar {
  const bar = new cliProgress.SingleBar({
    format: `${label} {bar} {percentage}% {amounts}, {eta_formatted} left`,
    stream: process.stderr,
    barsize: 24,
    barCompleteChar: '█',
    barIncompleteChar: '░',
    clearOnComplete: true,
    etaBuffer: 100,
    // Until it has moved, the bar's estimate is a word such as NULL.
    formatTime: (seconds, ...rest) =>
      Number.isFinite(seconds) ? cliProgress.Format.TimeFormat(seconds, ...rest) : '…',
    linewrap: true,
  });
  return {
    update(done, total) {
      if (!process.stderr.isTTY) return;
      const payload = { amounts: `${describe(done)} of ${describe(total)}` };
      if (!bar.isActive) bar.start(total, done, payload);
      bar.setTotal(total);
      bar.update(done, payload);
    },
    stop: () => bar.stop(),
  };
}
