// Times one generation, and counts what each of its phases had to move.
import type { ModelSource } from '../../coordinator/model-source.js';
import type { Engine, GenerationRequest } from '../../coordinator/types.js';
import type { DriveRead } from '../../drive-workers/expert-supply.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { LayerReport } from '../../coordinator/status.js';
import { sum } from '../../support/units.js';
import type { Phase, Setting, Trial } from './record.js';
import { Timeline } from './timeline.js';

export interface TrialResult {
  readonly setting: Setting;
  readonly trial: Omit<Trial, 'process_seconds'>;
}

/** Turns the engine's totals into phases, each of which starts where the last one ended. */
class PhaseCounter {
  private readonly expertBytes: number;
  private readonly uploads: boolean;
  private readonly barriers: number[] = [];
  private readBytes = 0;
  private before;

  constructor(
    private readonly engine: Engine,
    { checkpoint }: ModelSource,
  ) {
    this.expertBytes = expertGeometry(checkpoint.config).expertBytes;
    this.uploads = engine.status().memory.some(({ tier }) => tier === 'vram');
    this.before = this.totals(0);
  }

  noteLayer({ barrierSeconds }: LayerReport): void {
    this.barriers.push(barrierSeconds);
  }

  noteRead({ bytes, failed }: DriveRead): void {
    if (!failed) this.readBytes += bytes;
  }

  load(seconds: number): Phase {
    const { bytes, readBytes, uploadedBytes } = this.engine.status().spine;
    const moved = { spine_read_bytes: bytes - readBytes, upload_bytes: this.uploads ? bytes - uploadedBytes : 0 };
    return { seconds, tokens: 0, expert_read_bytes: 0, memory_bytes: 0, ...moved, cache_hits: 0, cache_misses: 0 };
  }

  next(seconds: number, tokens: number, passes: number): Phase {
    const now = this.totals(passes);
    const { before, expertBytes } = this;
    const { spine } = this.engine.status();
    const since = (name: keyof typeof before): number => now[name] - before[name];
    const [hits, misses] = [since('vramHits') + since('ramHits'), since('cacheMisses')];
    // A packed store, or one with recoded scales, reads less than an expert's size.
    const storedBytes = Math.min(expertBytes, since('readBytes') / since('expertReads') || expertBytes);
    const uploaded = (since('ramHits') + misses) * storedBytes + since('passes') * spine.uploadedBytes;
    this.before = now;
    return {
      seconds,
      tokens,
      passes: since('passes'),
      drafts: since('draftsProposed'),
      expert_read_bytes: Math.round(misses * storedBytes),
      spine_read_bytes: since('passes') * spine.readBytes,
      memory_bytes: (hits + misses) * expertBytes + since('passes') * spine.bytes,
      upload_bytes: this.uploads ? Math.round(uploaded) : 0,
      cache_hits: hits,
      cache_misses: misses,
      barrier_seconds: sum(this.barriers.splice(0)),
    };
  }

  private totals(passes: number) {
    return { ...this.engine.status().counters, passes, readBytes: this.readBytes };
  }
}

function settingOf(engine: Engine, { checkpoint }: ModelSource, promptIds: readonly number[]): Setting {
  const { config, identity, isMiniature } = checkpoint;
  return {
    model: { identity, layers: config.attention.length, experts: config.moe.experts, miniature: isMiniature },
    prompt_ids: [...promptIds],
    memory_plan: [...engine.info.memoryPlan],
    drives: engine.status().drives.map(({ path, direct, bytes }) => ({ path, direct, bytes })),
  };
}

/** The trial's `text` is left empty. After `maxTokens` the request is cancelled, so its last pass is like any other. */
export async function timeGeneration(
  engine: Engine,
  source: ModelSource,
  request: GenerationRequest,
  loadSeconds: number,
  maxTokens = Infinity,
): Promise<TrialResult> {
  const phases = new PhaseCounter(engine, source);
  const timeline = new Timeline(engine.status().drives.length, performance.now());
  const onRead = (read: DriveRead): void => {
    timeline.add(read);
    phases.noteRead(read);
  };
  const onLayer = (report: LayerReport): void => phases.noteLayer(report);
  engine.events.on('read', onRead).on('layer', onLayer);

  const load = phases.load(loadSeconds);
  const generation = engine.generate(request);
  const { stats } = generation;
  const ids: number[] = [];
  let prefill: Phase | undefined;
  try {
    for await (const { id } of generation) {
      prefill ??= phases.next(stats.prefillSeconds, request.promptIds.length - stats.cachedTokens, stats.passes);
      if (ids.push(id) === maxTokens) break;
    }
  } finally {
    engine.events.off('read', onRead).off('layer', onLayer);
  }
  if (!prefill) throw new Error('the engine gave no token');
  const trial = {
    ids,
    text: '',
    load,
    prefill,
    decode: phases.next(stats.decodeSeconds, ids.length - 1, stats.passes),
    peak_ram_bytes: 1024 * process.resourceUsage().maxRSS,
    timeline: timeline.until(performance.now()),
  };
  return { setting: settingOf(engine, source, request.promptIds), trial };
}
