// Progress of a copy that can take hours: a bar on a terminal, and an occasional line in a log.
import { formatBytes, formatDuration, formatRate } from '../../support/units.js';
import { progressBar, warn } from '../common/terminal.js';

const FIRST_LINE_MS = 1000;
const LINE_EVERY_MS = 30_000;

export function byteProgress(label: string): { update: (done: number, total: number) => void; stop: () => void } {
  const bar = progressBar(label, formatBytes);
  let start: { at: number; done: number } | undefined;
  let nextLine = FIRST_LINE_MS;
  return {
    update(done, total) {
      if (done < total) bar.update(done, total);
      else bar.stop();
      start ??= { at: performance.now(), done };
      const elapsed = performance.now() - start.at;
      if (process.stderr.isTTY || elapsed < nextLine || done <= start.done || done === total) return;
      nextLine = elapsed + LINE_EVERY_MS;
      const rate = (1000 * (done - start.done)) / elapsed;
      const left = formatDuration((total - done) / rate);
      warn(`${label.toLowerCase()}: ${formatBytes(done)} of ${formatBytes(total)} at ${formatRate(rate)}, ETA ${left}`);
    },
    stop: () => bar.stop(),
  };
}
