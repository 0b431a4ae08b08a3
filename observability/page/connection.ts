// Polls the server's snapshots, and marks the page stale when they stop coming.
import { formatDuration } from '../../support/units.js';
import type { LiveSnapshot } from '../live-snapshot.js';
import { getJson } from './api.js';
import { find, setText, sleep } from './dom.js';

export const HISTORY_SECONDS = 60;
const POLL_MS = 500;
// A frozen server accepts the connection and never answers.
const STALE_MS = 3000;

/** The last minute's snapshots, oldest first. A stale page keeps them. */
export const server = { history: [] as readonly LiveSnapshot[], isStale: false };
let answeredAt = Date.now();

function remember(now: LiveSnapshot): void {
  const isUnbroken = !server.isStale && server.history.every(({ time }) => time <= now.time);
  const kept = isUnbroken ? server.history.filter(({ time }) => time >= now.time - HISTORY_SECONDS) : [];
  server.history = [...kept, now];
  answeredAt = Date.now();
}

function showConnection(): void {
  const state = server.isStale ? 'stale' : 'live';
  document.body.dataset.connection = state;
  setText('#connection', state);
  const silence = formatDuration(Math.round((Date.now() - answeredAt) / 1000));
  setText('#stale', `The server has not answered for ${silence}, so these figures are old.`);
  find('#stale', HTMLElement).hidden = !server.isStale;
}

export async function watchServer(onChange: () => void): Promise<never> {
  for (;;) {
    const now = await getJson<LiveSnapshot>('live', { timeoutMs: STALE_MS }).catch(() => undefined);
    if (now) remember(now);
    server.isStale = !now;
    showConnection();
    onChange();
    await sleep(POLL_MS);
  }
}

/** How far the prompts are read, and how long the rest will take at the pace so far. */
export function prefillProgress(): { tokens: number; fraction: number; secondsLeft?: number } | undefined {
  const { history } = server;
  const prefill = history.at(-1)?.prefill;
  if (!prefill) return undefined;
  const earlier = history.findLastIndex(
    (old) => old.prefill?.tokens !== prefill.tokens || old.prefill.fraction > prefill.fraction,
  );
  // Progress comes in steps, so the pace is taken from the first step that was seen to the last.
  const steps = history
    .slice(earlier + 1)
    .filter((snapshot, at, run) => at > 0 && snapshot.prefill?.fraction !== run[at - 1].prefill?.fraction);
  if (steps.length < 2) return prefill;
  const [first, last] = [steps[0], steps[steps.length - 1]];
  const pace = (prefill.fraction - (first.prefill?.fraction ?? 0)) / (last.time - first.time);
  return pace > 0 ? { ...prefill, secondsLeft: Math.max(1, Math.round((1 - prefill.fraction) / pace)) } : prefill;
}
