// Follows an engine through a trial, and counts what each of its phases had to move.
import type { ModelSource } from '../../coordinator/model-source.js';
import type { LayerReport } from '../../coordinator/status.js';
import type { Engine } from '../../coordinator/types.js';
import type { DriveRead } from '../../drive-workers/expert-supply.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { pinnedWithConfig } from '../../setup/releases/pinned.js';
import { sum } from '../../support/units.js';
import { NeededBytes } from './needed-bytes.js';
import type { Phase, Setting, Trial } from './record.js';
import { Timeline } from './timeline.js';

export interface TrialResult {
  readonly setting: Setting;
  readonly trial: Omit<Trial, 'process_seconds'>;
}

export interface LoadedEngine {
  readonly engine: Engine;
  readonly source: ModelSource;
  readonly loadSeconds: number;
}

/** Ends the present phase. `passes` counts from the start of the trial. */
export type EndPhase = (seconds: number, tokens: number, passes: number) => Phase;

/** Turns the engine's totals into phases, each of which starts where the last one ended. */
class PhaseCounter {
  private readonly expertBytes: number;
  private readonly uploads: boolean;
  private readonly barriers: number[] = [];
  private readonly needed: NeededBytes;
  private before;

  constructor(
    private readonly engine: Engine,
    { checkpoint }: ModelSource,
  ) {
    this.expertBytes = expertGeometry(checkpoint.config).expertBytes;
    this.needed = new NeededBytes(this.expertBytes);
    this.uploads = engine.status().memory.some(({ tier }) => tier === 'vram');
    this.before = this.totals(0);
  }

  noteLayer(report: LayerReport): void {
    this.barriers.push(report.barrierSeconds);
    this.needed.noteLayer(report);
  }

  noteRead(read: DriveRead): void {
    this.needed.noteRead(read);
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
    const storedBytes = since('neededBytes') / misses || expertBytes;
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
    return { ...this.engine.status().counters, passes, neededBytes: this.needed.total };
  }
}

function settingOf(engine: Engine, { checkpoint }: ModelSource, promptIds: readonly number[]): Setting {
  const { config, identity, isMiniature } = checkpoint;
  return {
    model: {
      name: pinnedWithConfig(config)?.name,
      identity,
      layers: config.attention.length,
      experts: config.moe.experts,
      miniature: isMiniature,
    },
    prompt_ids: [...promptIds],
    memory_plan: [...engine.info.memoryPlan],
    drives: engine.status().drives.map(({ path, direct, bytes }) => ({ path, direct, bytes })),
  };
}

/** The trial's `text` is left empty. */
export async function timeTrial(
  { engine, source, loadSeconds }: LoadedEngine,
  promptIds: readonly number[],
  work: (endPhase: EndPhase) => Promise<Pick<Trial, 'ids' | 'prefill' | 'decode'>>,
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
  const done = await work((...args) => phases.next(...args)).finally(() =>
    engine.events.off('read', onRead).off('layer', onLayer),
  );
  const trial = {
    ...done,
    text: '',
    load,
    peak_ram_bytes: 1024 * process.resourceUsage().maxRSS,
    timeline: timeline.until(performance.now()),
  };
  return { setting: settingOf(engine, source, promptIds), trial };
}
