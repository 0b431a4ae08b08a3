// Latency trick: polling instead of sleeping, between one layer's last read and the next layer's first.
//
// Waking a sleeping thread takes up to 0.1 ms, and that gap has four wake-ups in a row (coordinator, GPU worker,
// coordinator, drive worker), during which every drive is idle. Polling saves up to 0.4 ms of a layer's 10.
import { availableParallelism } from 'node:os';
import { ioAddon } from './sources/io-addon.js';

/** With fewer cores, threads that poll would hold up those that have work. */
const CORES_FOR_POLLING = 12;
/** A little longer than the gap between two layers. */
const AWAKE_MS = 1.5;
/** Experts land about half a millisecond apart. */
const SPIN_MS = 1;

let sleepAt = 0;
let isPolling = false;

/** Whether the coordinator and the drive workers may poll. A CPU backend needs every core for itself. */
export const hasSpareCores = (hasDiscreteGpu: boolean): boolean =>
  hasDiscreteGpu && availableParallelism() >= CORES_FOR_POLLING;

function poll(): void {
  ioAddon().yieldCore(); // A reading thread that was woken on this core would otherwise wait until the polling ends.
  isPolling = performance.now() < sleepAt;
  if (isPolling) setImmediate(poll);
}

/** Keeps this thread's event loop turning for a moment. It goes on answering messages and timers meanwhile. */
export function stayAwake(): void {
  sleepAt = performance.now() + AWAKE_MS;
  if (!isPolling) setImmediate(poll);
  isPolling = true;
}

/** For a drive worker: with so few reads left, the layer is about to end. */
export function stayAwakeForLastReads(readsLeft: number): void {
  if (readsLeft <= 3) stayAwake();
}

/** The same for the coordinator, which counts the orders of all the drives. */
export function stayAwakeForLastOrders(ordersLeft: number, drives: number): void {
  if (ordersLeft <= 2 * drives) stayAwake();
}

/** For a thread that is about to block: polls for a moment first, in case the wait is short. */
export function spinWhile(isWaiting: () => boolean): void {
  const blockAt = performance.now() + SPIN_MS;
  while (isWaiting() && performance.now() < blockAt) ioAddon().yieldCore();
}
