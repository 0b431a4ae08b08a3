// Builds the snapshots that the live page polls, from the engine's status and running totals of its layer events.
import type { LiveSnapshot, QueueStatus } from './live-snapshot.js';
import { driveNames, type ObservedEngine } from './observed-engine.js';

export function liveFeed(
  engine: ObservedEngine,
  title: Pick<LiveSnapshot, 'model' | 'description'>,
): (queue: QueueStatus) => LiveSnapshot {
  const names = driveNames(engine);
  const finishedLast = names.map(() => 0);
  const layerTotals = { layers: 0, layerSeconds: 0, barrierSeconds: 0 };
  engine.events.on('layer', (layer) => {
    layerTotals.layers++;
    layerTotals.layerSeconds += layer.seconds;
    layerTotals.barrierSeconds += layer.barrierSeconds;
    if (layer.lastDrive !== undefined) finishedLast[layer.lastDrive]++;
  });

  return (queue) => {
    const { counters, prefill, drives } = engine.status();
    return {
      ...title,
      ...queue,
      ...layerTotals,
      time: process.uptime(),
      generatedTokens: counters.generatedTokens,
      cacheHits: counters.vramHits + counters.ramHits,
      cacheMisses: counters.cacheMisses,
      draftsProposed: counters.draftsProposed,
      draftsAccepted: counters.draftsAccepted,
      residentBytes: process.memoryUsage.rss(),
      prefill,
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
