// Waking a sleeping thread takes up to a tenth of a millisecond, and the drives stand idle for several of those between
// one layer's last read and the next one's first. Where cores are spare, threads poll through that gap instead.
import { ioAddon } from './sources/io-addon.js';

const AWAKE_MS = 1.5;

let sleepAt = 0;
let isPolling = false;

function poll(): void {
  ioAddon().yieldCore(); // A read that was woken on this core would otherwise wait until the polling ends.
  isPolling = performance.now() < sleepAt;
  if (isPolling) setImmediate(poll);
}

/** Keeps this thread's event loop turning for a moment. It goes on answering messages and timers meanwhile. */
export function stayAwake(): void {
  sleepAt = performance.now() + AWAKE_MS;
  if (!isPolling) setImmediate(poll);
  isPolling = true;
}
