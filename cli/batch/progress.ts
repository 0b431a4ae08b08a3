// Shows a batch's progress: a line that is redrawn on a terminal, and an occasional line in a log.
import type { BatchCount } from '../../server/batch/batch.js';
import { threeDigits } from '../../support/text-table.js';
import { formatDuration } from '../../support/units.js';
import { warn } from '../common/terminal.js';

const TERMINAL_EVERY_MS = 500;
const LOG_EVERY_MS = 30_000;

/** The estimate goes by this run's answers, since refusals and earlier runs' results took it no time. */
export function describeProgress({ total, earlier, answered, refused, tokens }: BatchCount, seconds: number): string {
  const done = earlier + answered + refused;
  const eta =
    answered === 0 ? 'ETA after the first answer' : `ETA ${formatDuration(((total - done) * seconds) / answered)}`;
  return `${done} of ${total} requests, ${tokens} tokens at ${threeDigits(tokens / seconds)} tokens/s, ${eta}`;
}

/** Returns a function that stops the display. */
export function showProgress(count: () => BatchCount): () => void {
  const { isTTY } = process.stderr;
  const startedAt = performance.now();
  const redraw = (text: string): void => void process.stderr.write(`\r${text}\x1b[K`);
  const show = (): void => (isTTY ? redraw : warn)(describeProgress(count(), (performance.now() - startedAt) / 1000));
  const timer = setInterval(show, isTTY ? TERMINAL_EVERY_MS : LOG_EVERY_MS);
  return () => {
    clearInterval(timer);
    if (isTTY) redraw('');
  };
}
