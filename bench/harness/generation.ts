// Times one generation, and counts what each of its phases had to move.
import type { ModelSource } from '../../coordinator/model-source.js';
import type { Engine, GenerationRequest } from '../../coordinator/types.js';
import type { DriveRead } from '../../drive-workers/expert-supply.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { EMBEDDING } from '../../model/spine-tensors.js';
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
  private readonly spine: { readonly all: number; readonly disk: number; readonly vram: number };
  private readonly uploads: boolean;
  private readonly barriers: number[] = [];
  private before;

  constructor(
    private readonly engine: Engine,
    { checkpoint, spine }: ModelSource,
  ) {
    const { memory } = engine.status();
    const all = sum([...spine].map(([name, { bytes }]) => (name === EMBEDDING ? 0 : bytes)));
    const placed = (where: string): number =>
      Math.min(all, sum(memory.map(({ tier, use, bytes }) => (tier === where && use === 'spine' ? bytes : 0))));
    this.expertBytes = expertGeometry(checkpoint.config).expertBytes;
    this.spine = { all, disk: placed('disk'), vram: placed('vram') };
    this.uploads = memory.some(({ tier }) => tier === 'vram');
    this.before = this.totals(0);
  }

  noteLayer({ barrierSeconds }: LayerReport): void {
    this.barriers.push(barrierSeconds);
  }

  load(seconds: number): Phase {
    const { all, disk, vram } = this.spine;
    const bytes = { expert_read_bytes: 0, spine_read_bytes: all - disk, memory_bytes: 0, upload_bytes: vram };
    return { seconds, tokens: 0, ...bytes, cache_hits: 0, cache_misses: 0 };
  }

  next(seconds: number, tokens: number, passes: number): Phase {
    const now = this.totals(passes);
    const barriers = this.barriers.splice(0);
    const { before, expertBytes, spine } = this;
    const since = (name: keyof typeof before): number => now[name] - before[name];
    const [hits, misses] = [since('vramHits') + since('ramHits'), since('cacheMisses')];
    const uploaded = (since('ramHits') + misses) * expertBytes + since('passes') * (spine.all - spine.vram);
    this.before = now;
    return {
      seconds,
      tokens,
      passes: since('passes'),
      drafts: since('draftsProposed'),
      // A store with recoded scales reads less than an expert's size.
      expert_read_bytes: Math.min(misses * expertBytes, since('read')),
      spine_read_bytes: since('passes') * spine.disk,
      memory_bytes: (hits + misses) * expertBytes + since('passes') * spine.all,
      upload_bytes: this.uploads ? uploaded : 0,
      cache_hits: hits,
      cache_misses: misses,
      barrier_seconds: sum(barriers),
    };
  }

  private totals(passes: number) {
    const { counters, drives } = this.engine.status();
    return { ...counters, passes, read: sum(drives.map(({ bytes }) => bytes)) };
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
  const onRead = (read: DriveRead): void => timeline.add(read);
  const onLayer = (report: LayerReport): void => phases.noteLayer(report);
  engine.events.on('read', onRead).on('layer', onLayer);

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
    load: phases.load(loadSeconds),
    prefill,
    decode: phases.next(stats.decodeSeconds, ids.length - 1, stats.passes),
    peak_ram_bytes: 1024 * process.resourceUsage().maxRSS,
    timeline: timeline.until(performance.now()),
  };
  return { setting: settingOf(engine, source, request.promptIds), trial };
}
