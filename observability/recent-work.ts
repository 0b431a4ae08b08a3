// Totals of the engine's latest work, from its events. They fade with working time, so an idle engine keeps its last ones.
import type { DriveRead } from '../drive-workers/expert-supply.js';
import type { LayerReport } from '../coordinator/status.js';
import type { ObservedEngine } from './observed-engine.js';

/** Work counts for 1/e once the engine has worked this much longer. */
const FADE_SECONDS = 20;

export class RecentWork {
  seconds = 0;
  /** Time from each layer's routing to the end of its last expert read. */
  barrierSeconds = 0;
  readonly drives: { bytes: number; finishedLast: number }[];
  private layers = 0;
  private readonly layersSeen = new Set<number>();

  constructor(private readonly engine: ObservedEngine) {
    this.drives = engine.status().drives.map(() => ({ bytes: 0, finishedLast: 0 }));
    engine.events.on('read', this.onRead).on('layer', this.onLayer);
  }

  get passes(): number {
    return this.layers / Math.max(1, this.layersSeen.size);
  }

  stop(): void {
    this.engine.events.off('read', this.onRead).off('layer', this.onLayer);
  }

  private readonly onRead = ({ drive, bytes, failed }: DriveRead): void => {
    if (!failed) this.drives[drive].bytes += bytes;
  };

  private readonly onLayer = ({ layer, seconds, barrierSeconds, lastDrive }: LayerReport): void => {
    const kept = Math.exp(-seconds / FADE_SECONDS);
    this.layersSeen.add(layer);
    this.layers = kept * (this.layers + 1);
    this.seconds = kept * (this.seconds + seconds);
    this.barrierSeconds = kept * (this.barrierSeconds + barrierSeconds);
    for (const [index, drive] of this.drives.entries()) {
      drive.bytes *= kept;
      drive.finishedLast = kept * (drive.finishedLast + Number(index === lastDrive));
    }
  };
}
