// Totals of the engine's latest work. They fade with working time, so an idle engine keeps its last ones.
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
  /** Each drive's total at the last layer. Unlike the read events, it covers a streamed spine. */
  private bytesRead: number[];
  private readonly layersSeen = new Set<number>();

  constructor(private readonly engine: ObservedEngine) {
    this.bytesRead = engine.status().drives.map(({ bytes }) => bytes);
    this.drives = this.bytesRead.map(() => ({ bytes: 0, finishedLast: 0 }));
    engine.events.on('layer', this.onLayer);
  }

  get passes(): number {
    return this.layers / Math.max(1, this.layersSeen.size);
  }

  stop(): void {
    this.engine.events.off('layer', this.onLayer);
  }

  private readonly onLayer = ({ layer, seconds, barrierSeconds, lastDrive }: LayerReport): void => {
    const kept = Math.exp(-seconds / FADE_SECONDS);
    const before = this.bytesRead;
    this.bytesRead = this.engine.status().drives.map(({ bytes }) => bytes);
    this.layersSeen.add(layer);
    this.layers = kept * (this.layers + 1);
    this.seconds = kept * (this.seconds + seconds);
    this.barrierSeconds = kept * (this.barrierSeconds + barrierSeconds);
    for (const [index, drive] of this.drives.entries()) {
      drive.bytes = kept * (drive.bytes + this.bytesRead[index] - before[index]);
      drive.finishedLast = kept * (drive.finishedLast + Number(index === lastDrive));
    }
  };
}
