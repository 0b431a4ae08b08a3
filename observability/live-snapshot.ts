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
}
