// An engine that only reports, on a clock of its own, for rigs that a test machine cannot be.
import { EventEmitter } from 'node:events';
import { liveFeed } from '../../observability/live-feed.js';

const LAYERS = 10;
export const GB = 1e9;

/** Each of `drives` has a `ceiling`, and may have a lower `rate` and the `share` of the bytes that it serves. */
export function madeUpRig({ drives = [{ ceiling: 7 * GB }], spine = {}, passSeconds = 1, bytes = 0, waiting = 0 }) {
  let time = 0;
  const counters = { generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0, vramHits: 0, ramHits: 0, cacheMisses: 0 };
  const status = {
    activeSequences: 1,
    memory: [],
    spine: { bytes: 112 * GB, uploadedBytes: 0, readBytes: 0, ...spine },
    drives: drives.map((drive, at) => ({
      path: `/ssd${at}`,
      healthy: true,
      rate: drive.ceiling,
      bytes: 0,
      errors: 0,
      ...drive,
    })),
  };
  const engine = { events: new EventEmitter(), status: () => ({ ...status, counters: { ...counters } }) };
  const feed = liveFeed(engine, { model: 'made-up', description: '' }, () => time);
  let layer = 0;

  /** The first drive finishes last in every layer, which alone is no fault. */
  function runLayer() {
    const seconds = passSeconds / LAYERS;
    time += seconds;
    for (const [drive, { share = 1 / drives.length }] of drives.entries()) {
      status.drives[drive].bytes += (share * (bytes + status.spine.readBytes)) / LAYERS;
    }
    engine.events.emit('layer', { layer, seconds, barrierSeconds: waiting * seconds, lastDrive: 0 });
    layer = (layer + 1) % LAYERS;
    if (layer === 0) counters.generatedTokens++;
  }
  return {
    counters,
    runLayer,
    runPasses: (passes) => Array.from({ length: passes * LAYERS }, runLayer),
    wait: (seconds) => (time += seconds),
    snapshot: () => feed({ running: 1, waiting: 0 }),
  };
}
