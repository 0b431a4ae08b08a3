// An engine that only reports, on a clock of its own, for rigs that a test machine cannot be.
import { EventEmitter } from 'node:events';
import { liveFeed } from '../../observability/live-feed.js';

const LAYERS = 10;
export const GB = 1e9;

/**
 * Each of `drives` has a `ceiling`, and may have a lower `rate` and the `share` of the bytes that it serves. Each of
 * `gpus` has a `name`, and may have a `share` of the time. A pass has `ramHits` experts of 15 MB to upload.
 */
export function madeUpRig(options) {
  const { drives = [{ ceiling: 7 * GB }], gpus = [{ name: 'cuda:0' }], spine = {} } = options;
  const { passSeconds = 1, bytes = 0, waiting = 0, ramHits = 0 } = options;
  let time = 0;
  const counters = { generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0, vramHits: 0, ramHits: 0, cacheMisses: 0 };
  const vram = gpus.flatMap((_, device) =>
    ['spine', 'expert_cache'].map((use) => ({ tier: 'vram', use, bytes: 12 * GB, ...(gpus.length > 1 && { device }) })),
  );
  const status = {
    activeSequences: 1,
    memory: [...vram, { tier: 'ram', use: 'expert_cache', bytes: 15 * GB }],
    slots: { total: 1000 },
    devices: gpus.map(() => ({ passSeconds: 0, spine: { uploadedBytes: (spine.uploadedBytes ?? 0) / gpus.length } })),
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
  const devices = gpus.map(({ name }) => ({ name, description: 'Made-up GPU', layers: Array(LAYERS / gpus.length) }));
  const engine = {
    info: { devices },
    events: new EventEmitter(),
    status: () => structuredClone({ ...status, counters }),
  };
  const feed = liveFeed(engine, { model: 'made-up', description: '' }, () => time);
  let layer = 0;

  /** The first drive finishes last in every layer, which alone is no fault. */
  function runLayer() {
    const seconds = passSeconds / LAYERS;
    time += seconds;
    for (const [drive, { share = 1 / drives.length }] of drives.entries()) {
      status.drives[drive].bytes += (share * (bytes + status.spine.readBytes)) / LAYERS;
    }
    for (const [gpu, { share = 1 / gpus.length }] of gpus.entries()) status.devices[gpu].passSeconds += share * seconds;
    counters.ramHits += ramHits / LAYERS;
    engine.events.emit('layer', { layer, seconds, barrierSeconds: waiting * seconds, lastDrive: 0 });
    layer = (layer + 1) % LAYERS;
    if (layer === 0) counters.generatedTokens++;
  }
  return {
    counters,
    drives: status.drives,
    runLayer,
    runPasses: (passes) => Array.from({ length: passes * LAYERS }, runLayer),
    wait: (seconds) => (time += seconds),
    snapshot: () => feed({ running: 1, waiting: 0 }),
  };
}
