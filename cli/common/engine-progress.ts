// Progress bars for loading and for prefill.
import { openEngine } from '../../setup/open/engine.js';
import type { Engine, EngineOptions } from '../../coordinator/types.js';
import { formatBytes } from '../../support/units.js';
import { progressBar, type ProgressBar } from './terminal.js';

export function openEngineShowingProgress(options: EngineOptions): Promise<Engine> {
  const bars = ['packing the spine', 'loading'].map((label) => progressBar(label, formatBytes));
  const [onPackProgress, onLoadProgress] = bars.map(
    (bar) => (done: number, total: number) => (done < total ? bar.update(done, total) : bar.stop()),
  );
  return openEngine({ ...options, onPackProgress, onLoadProgress }).finally(() => bars.forEach((bar) => bar.stop()));
}

/** Stop the bar before printing a token. */
export function showPrefill(engine: Engine): ProgressBar {
  const bar = progressBar('prefill', (tokens) => String(Math.round(tokens)));
  engine.events.on('prefill', ({ tokens, fraction }) => bar.update(fraction * tokens, tokens));
  return bar;
}
