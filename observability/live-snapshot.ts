// The snapshot that the live page polls. It holds running totals, from which the page works out rates.
// Browser code imports this file, so it imports nothing.

export interface QueueStatus {
  readonly running: number;
  readonly waiting: number;
}

export interface LiveDrive {
  readonly name: string;
  readonly healthy: boolean;
  /** The drive's top rate in bytes a second; 0 when unknown. */
  readonly ceiling: number;
  readonly bytes: number;
  readonly errors: number;
  /** Layers whose last read came from this drive. */
  readonly finishedLast: number;
}

export interface LiveDevice {
  readonly name: string;
  readonly description: string;
  readonly layers: number;
}

/** `drive` is one drive at fault, and `drives` is all of them, in balance. `spine` is a spine streamed from disk. */
export const CAUSES = ['none', 'drive', 'drives', 'link', 'spine'] as const;

/** What bounds the speed, with a sentence each for the finding, its evidence and what to do. */
export interface Verdict {
  readonly cause: (typeof CAUSES)[number];
  /** The index of the drive at fault. */
  readonly drive?: number;
  /** The index of the device whose link is slower than the others. */
  readonly device?: number;
  readonly summary: string;
  readonly evidence: string;
  readonly advice: string;
}

export const percentOf = (part: number, whole: number): string =>
  whole > 0 ? `${Math.round((100 * part) / whole)}%` : '–';

export interface LiveSnapshot extends QueueStatus {
  readonly model: string;
  readonly description: string;
  /** Seconds since the server started. */
  readonly time: number;
  readonly generatedTokens: number;
  readonly cacheHits: number;
  readonly cacheMisses: number;
  readonly draftsProposed: number;
  readonly draftsAccepted: number;
  readonly residentBytes: number;
  readonly layers: number;
  readonly layerSeconds: number;
  /** Time from each layer's routing to the end of its last expert read. */
  readonly barrierSeconds: number;
  readonly prefill?: { readonly tokens: number; readonly fraction: number };
  readonly drives: readonly LiveDrive[];
  readonly devices: readonly LiveDevice[];
  /** Over the latest decode passes. */
  readonly tokensPerSecond: number;
  readonly verdict: Verdict;
  /** Why no request can succeed, if that is so. */
  readonly problem?: string;
  readonly vramHits: number;
  /** With several devices, each entry of VRAM has its index. */
  readonly memory: readonly {
    readonly tier: string;
    readonly use: string;
    readonly bytes: number;
    readonly device?: number;
  }[];
}
