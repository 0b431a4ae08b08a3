// Builds the snapshots that the live page polls, from the engine's status and running totals of its layer events.
import { findBottleneck } from './bottleneck.js';
import { watchDecodeSpeed } from './decode-speed.js';
import type { LiveSnapshot, QueueStatus } from './live-snapshot.js';
import { deviceNames, driveNames, type ObservedEngine } from './observed-engine.js';
import { RecentWork } from './recent-work.js';

export function liveFeed(
  engine: ObservedEngine,
  title: Pick<LiveSnapshot, 'model' | 'description'>,
  clock = (): number => process.uptime(),
): (queue: QueueStatus) => LiveSnapshot {
  const names = driveNames(engine);
  const devices = deviceNames(engine).map((name, index) => {
    const { description, layers } = engine.info.devices[index];
    return { name, description, layers: layers.length };
  });
  const work = new RecentWork(engine);
  const decodeSpeed = watchDecodeSpeed(engine, clock);
  const finishedLast = names.map(() => 0);
  const layerTotals = { layers: 0, layerSeconds: 0, barrierSeconds: 0 };
  engine.events.on('layer', (layer) => {
    layerTotals.layers++;
    layerTotals.layerSeconds += layer.seconds;
    layerTotals.barrierSeconds += layer.barrierSeconds;
    if (layer.lastDrive !== undefined) finishedLast[layer.lastDrive]++;
  });

  return (queue) => {
    const { counters, prefill, drives, problem, memory } = engine.status();
    return {
      ...title,
      ...queue,
      ...layerTotals,
      time: clock(),
      generatedTokens: counters.generatedTokens,
      cacheHits: counters.vramHits + counters.ramHits,
      cacheMisses: counters.cacheMisses,
      draftsProposed: counters.draftsProposed,
      draftsAccepted: counters.draftsAccepted,
      residentBytes: process.memoryUsage.rss(),
      prefill,
      tokensPerSecond: decodeSpeed(),
      verdict: findBottleneck(engine, work),
      problem,
      vramHits: counters.vramHits,
      memory,
      devices,
      drives: drives.map(({ healthy, ceiling, bytes, errors }, index) => ({
        name: names[index],
        healthy,
        ceiling,
        bytes,
        errors,
        finishedLast: finishedLast[index],
      })),
    };
  };
}
