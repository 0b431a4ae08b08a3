// What the engine shows of itself: a status to poll, and events to count.
import type { DriveRead, DriveStatus } from '../drive-workers/expert-supply.js';
import type { SpineTraffic } from './memory/residency.js';

export interface MemoryUse {
  readonly tier: 'vram' | 'ram' | 'disk';
  readonly use: 'spine' | 'workspace' | 'sequences' | 'slabs' | 'expert_cache' | 'saved_state' | 'drafter' | 'runtime';
  readonly bytes: number;
  /** With several devices, whose VRAM it is: an index into `devices`. */
  readonly device?: number;
}

/** One device's totals since the engine opened. */
export interface DeviceUsage {
  /** The time that passes have spent on it, their waits for reads included. */
  passSeconds: number;
  /** How often it has taken a pass over from another device, and the bytes that came with those. */
  handOvers: number;
  handOverBytes: number;
}

export interface DeviceStatus extends Readonly<DeviceUsage> {
  /** Its part of the spine's bytes in each pass, as its layers lie now. */
  readonly spine: SpineTraffic;
}

/** Totals since the engine opened. */
export interface EngineCounters {
  /** Prompt tokens that were run, and those that a saved state spared. */
  prefilledTokens: number;
  cachedTokens: number;
  generatedTokens: number;
  passes: number;
  /** Experts fetched from the drives, prefetches included. */
  expertReads: number;
  /** Each expert that a layer needs is a VRAM hit, a RAM hit or a miss. A prefetch hit is one of the misses. */
  vramHits: number;
  ramHits: number;
  cacheMisses: number;
  prefetchReads: number;
  prefetchHits: number;
  draftsProposed: number;
  draftsAccepted: number;
}

export interface PrefillProgress {
  /** Prompt tokens to run, over the requests now in prefill. */
  readonly tokens: number;
  /** From 0 to 1; it advances with every layer. */
  readonly fraction: number;
}

export interface EngineStatus {
  /** Set while no request can succeed, to one line that says why. */
  readonly problem?: string;
  readonly counters: Readonly<EngineCounters>;
  readonly drives: readonly DriveStatus[];
  readonly devices: readonly DeviceStatus[];
  readonly activeSequences: number;
  readonly prefill: PrefillProgress | undefined;
  /** The slab slots, each the room for one expert. `busy` ones are held by the pass or by reads, so an idle engine has none. */
  readonly slots: { readonly total: number; readonly cached: number; readonly busy: number };
  /** What the memory plan set aside for each use. */
  readonly memory: readonly MemoryUse[];
  /** The spine's bytes in each pass, as its layers lie now. */
  readonly spine: SpineTraffic;
  readonly savedStates: { readonly count: number; readonly bytes: number };
}

export interface LayerReport {
  readonly layer: number;
  readonly rows: number;
  /** Experts that had to come from the drives. */
  readonly reads: number;
  /** The time from knowing the routes to the end of the last read; 0 with no reads. */
  readonly barrierSeconds: number;
  /** An index into `drives`: the one that finished last. */
  readonly lastDrive: number | undefined;
  readonly seconds: number;
}

export interface EngineEvents {
  /** Emitted after each routed layer. */
  layer: [LayerReport];
  read: [DriveRead];
  prefill: [PrefillProgress];
}
