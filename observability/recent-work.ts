// Totals of the engine's latest work. They fade with working time, so an idle engine keeps its last ones.
import type { EngineStatus, LayerReport } from '../coordinator/status.js';
import type { ObservedEngine } from './observed-engine.js';

/** Work counts for 1/e once the engine has worked this much longer. */
const FADE_SECONDS = 20;

const fromHost = ({ counters }: EngineStatus): number => counters.ramHits + counters.cacheMisses;

export class RecentWork {
  seconds = 0;
  /** Time from each layer's routing to the end of its last expert read. */
  barrierSeconds = 0;
  /** `readSeconds` is how long those bytes took, at the drive's rate in each layer. */
  readonly drives: { bytes: number; readSeconds: number; finishedLast: number }[];
  /** By device, the time that passes have spent on it. */
  readonly deviceSeconds: number[];
  /** Experts that a layer needed and VRAM did not hold. */
  expertsFromHost = 0;
  private layers = 0;
  /** The status at the last layer. Unlike the read events, its drives' totals cover a streamed spine. */
  private status: EngineStatus;
  private readonly layersSeen = new Set<number>();

  constructor(private readonly engine: ObservedEngine) {
    this.status = engine.status();
    this.drives = this.status.drives.map(() => ({ bytes: 0, readSeconds: 0, finishedLast: 0 }));
    this.deviceSeconds = this.status.devices.map(() => 0);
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
    const [before, now] = [this.status, this.engine.status()];
    this.status = now;
    this.layersSeen.add(layer);
    this.layers = kept * (this.layers + 1);
    this.seconds = kept * (this.seconds + seconds);
    this.barrierSeconds = kept * (this.barrierSeconds + barrierSeconds);
    this.expertsFromHost = kept * (this.expertsFromHost + fromHost(now) - fromHost(before));
    for (const [index, { passSeconds }] of now.devices.entries())
      this.deviceSeconds[index] = kept * (this.deviceSeconds[index] + passSeconds - before.devices[index].passSeconds);
    for (const [index, drive] of this.drives.entries()) {
      const bytes = now.drives[index].bytes - before.drives[index].bytes;
      drive.bytes = kept * (drive.bytes + bytes);
      drive.readSeconds = kept * (drive.readSeconds + bytes / (now.drives[index].rate || Infinity));
      drive.finishedLast = kept * (drive.finishedLast + Number(index === lastDrive));
    }
  };
}
