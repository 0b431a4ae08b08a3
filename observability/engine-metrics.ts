// The engine's Prometheus metrics, made from its status and its events alone.
import { Counter, exponentialBuckets, Histogram, type Registry } from 'prom-client';
import type { DriveRead, DriveStatus } from '../drive-workers/expert-supply.js';
import type { EngineCounters, LayerReport } from '../coordinator/status.js';
import { findBottleneck } from './bottleneck.js';
import { deviceMetrics, spineStages } from './device-metrics.js';
import { CAUSES } from './live-snapshot.js';
import { deviceNames, driveNames, type ObservedEngine } from './observed-engine.js';
import { addPolledMetrics, type PolledMetric } from './polled-metrics.js';
import { RecentWork } from './recent-work.js';

// The buckets reach from a page-cache hit to a prefill layer on one slow drive.
const IO_BUCKETS = exponentialBuckets(0.000125, 2, 18);

const COUNTERS: readonly (readonly [string, keyof EngineCounters, string])[] = [
  ['prefilled_tokens', 'prefilledTokens', 'Prompt tokens that were run.'],
  ['cached_tokens', 'cachedTokens', 'Prompt tokens that a saved state spared.'],
  ['generated_tokens', 'generatedTokens', 'Tokens generated.'],
  ['passes', 'passes', 'Passes through the layers; concurrent requests share them.'],
  ['expert_reads', 'expertReads', 'Experts fetched from the drives, prefetches included.'],
  ['cache_misses', 'cacheMisses', 'Experts that a layer needed and no cache held.'],
  ['prefetch_reads', 'prefetchReads', 'Experts fetched ahead of their layer.'],
  ['prefetch_hits', 'prefetchHits', 'Prefetched experts that their layer then needed.'],
  ['drafts_proposed', 'draftsProposed', 'Draft tokens put to the model.'],
  ['drafts_accepted', 'draftsAccepted', 'Draft tokens that the model confirmed.'],
];

const PER_DRIVE: readonly (readonly [string, keyof Omit<DriveStatus, 'path'>, string])[] = [
  ['read_bytes_total', 'bytes', 'Bytes read from the drive.'],
  ['reads_total', 'reads', 'Reads of the drive.'],
  ['errors_total', 'errors', 'Reads that failed, timed out or missed their checksum.'],
  ['healthy', 'healthy', '1 while the drive is given reads.'],
  ['verified', 'verified', '1 if the drive’s reads are checked against checksums.'],
  ['ceiling_bytes_per_second', 'ceiling', 'The given or measured top rate; 0 when unknown.'],
  ['rate_bytes_per_second', 'rate', 'The live estimate of the rate while reading.'],
];

function counterMetrics(engine: ObservedEngine): PolledMetric[] {
  const names = driveNames(engine);
  return [
    ...COUNTERS.map(([name, counter, help]) => ({
      name: `deltafin_${name}_total`,
      help,
      read: () => engine.status().counters[counter],
    })),
    ...PER_DRIVE.map(([name, field, help]): PolledMetric => ({
      name: `deltafin_drive_${name}`,
      help,
      labelNames: ['drive'],
      read: () => engine.status().drives.map((drive, index) => [{ drive: names[index] }, Number(drive[field])]),
    })),
    {
      name: 'deltafin_cache_hits_total',
      help: 'Experts that a layer needed and a cache held.',
      labelNames: ['tier'],
      read() {
        const { vramHits, ramHits } = engine.status().counters;
        return [
          [{ tier: 'vram' }, vramHits],
          [{ tier: 'ram' }, ramHits],
        ];
      },
    },
  ];
}

function gaugeMetrics(engine: ObservedEngine): PolledMetric[] {
  return [
    {
      name: 'deltafin_prefill_progress_ratio',
      help: 'How far the current prefill is; 0 with none.',
      read: () => engine.status().prefill?.fraction ?? 0,
    },
    {
      name: 'deltafin_slots',
      help: 'Slab slots, each the size of one expert. An idle engine has no busy ones.',
      labelNames: ['state'],
      read() {
        const { total, cached, busy } = engine.status().slots;
        return Object.entries({ cached, busy, free: total - cached - busy }).map(([state, n]) => [{ state }, n]);
      },
    },
    {
      name: 'deltafin_planned_memory_bytes',
      help: 'The memory plan.',
      labelNames: ['tier', 'use'],
      read: () => engine.status().memory.map(({ tier, use, bytes }) => [{ tier, use }, bytes]),
    },
    {
      name: 'deltafin_spine_pass_bytes',
      help: 'The spine’s bytes in each pass: all that are computed, those uploaded to the GPU, and those read from disk.',
      labelNames: ['stage'],
      read: () => spineStages(engine.status().spine),
    },
    {
      name: 'deltafin_active_sequences',
      help: 'Sequences in the engine. A request has one for each of its choices.',
      read: () => engine.status().activeSequences,
    },
    {
      name: 'deltafin_engine_failing',
      help: '1 while no request can succeed.',
      read: () => Number(engine.status().problem !== undefined),
    },
    { name: 'deltafin_saved_states', help: 'Saved prompt states.', read: () => engine.status().savedStates.count },
    {
      name: 'deltafin_saved_state_bytes',
      help: 'The size of the saved prompt states.',
      read: () => engine.status().savedStates.bytes,
    },
    {
      name: 'deltafin_resident_memory_bytes',
      help: 'Resident memory of the process.',
      read: () => process.memoryUsage.rss(),
    },
  ];
}

function bottleneckMetrics(engine: ObservedEngine, work: RecentWork): PolledMetric[] {
  const atFault = (part: 'drive' | 'device', namesOf: typeof driveNames, help: string): PolledMetric => ({
    name: `deltafin_${part}_at_fault`,
    help,
    labelNames: [part],
    read() {
      const blamed = findBottleneck(engine, work)[part];
      return namesOf(engine).map((name, index) => [{ [part]: name }, Number(index === blamed)]);
    },
  });
  return [
    {
      name: 'deltafin_bottleneck',
      help: '1 for what bounded the speed of the latest work.',
      labelNames: ['cause'],
      read() {
        const verdict = findBottleneck(engine, work);
        return CAUSES.map((cause) => [{ cause }, Number(cause === verdict.cause)]);
      },
    },
    atFault(
      'drive',
      driveNames,
      '1 for a drive that is out of service, slow for its ceiling, or given more than its share.',
    ),
    atFault('device', deviceNames, '1 for a GPU whose link is slower than the others and sets the pace.'),
  ];
}

/** Adds the engine's metrics to `registry`. Calling the result stops listening to the engine's events. */
export function addEngineMetrics(registry: Registry, engine: ObservedEngine): () => void {
  const work = new RecentWork(engine);
  addPolledMetrics(registry, [
    ...counterMetrics(engine),
    ...gaugeMetrics(engine),
    ...deviceMetrics(engine),
    ...bottleneckMetrics(engine, work),
  ]);

  const registers = [registry];
  const seconds = (name: string, help: string, labelNames: string[] = []): Histogram =>
    new Histogram({ name: `deltafin_${name}_seconds`, help, labelNames, buckets: IO_BUCKETS, registers });
  const layerTime = seconds('layer', 'The time of a routed layer.');
  const barrierTime = seconds('barrier', 'From a layer’s routes to the end of its last read.');
  const readTime = seconds('drive_read', 'From issuing a read to its end.', ['drive']);
  const finishedLast = new Counter({
    name: 'deltafin_drive_finished_last_total',
    help: 'Layers whose last read came from the drive.',
    labelNames: ['drive'],
    registers,
  });
  const drives = driveNames(engine).map((drive) => ({ drive }));
  for (const labels of drives) {
    readTime.zero(labels);
    finishedLast.inc(labels, 0);
  }

  const onRead = (read: DriveRead): void => {
    if (!read.failed) readTime.observe(drives[read.drive], (read.endedAt - read.issuedAt) / 1000);
  };
  const onLayer = (layer: LayerReport): void => {
    layerTime.observe(layer.seconds);
    if (layer.reads > 0) barrierTime.observe(layer.barrierSeconds);
    if (layer.lastDrive !== undefined) finishedLast.inc(drives[layer.lastDrive]);
  };
  engine.events.on('read', onRead).on('layer', onLayer);
  return () => {
    work.stop();
    engine.events.off('read', onRead).off('layer', onLayer);
  };
}
