// Estimates one drive's live rate, and how long its reads in flight will keep it busy. Units are bytes and milliseconds.

/** The steady estimate forgets over this long, so that one bad layer does not mislead the next. */
const STEADY_MS = 500;
/** The recent estimate keeps this much of its past at each read, so that a stall is seen within a layer. */
const RECENT_MEMORY = 0.7;
/** The rate that the user gave counts as a measurement of this many milliseconds. */
const GIVEN_WEIGHT_MS = 20;
const UNMEASURED_RATE = 1e6;

export class RateEstimate {
  reads = 0;
  /** When the drive last started or ended a read. */
  lastActive = -Infinity;
  private queuedBytes = 0;
  /** When the drive last ended a read, or woke from idle. */
  private busySince = -Infinity;
  private steadyAt = -Infinity;
  private steadyBytes: number;
  private steadyMs: number;
  private recentBytes = 0;
  private recentMs = 0;

  constructor(bytesPerSecond: number) {
    this.steadyMs = bytesPerSecond > 0 ? GIVEN_WEIGHT_MS : 1e-6;
    this.steadyBytes = this.steadyMs * (bytesPerSecond > 0 ? bytesPerSecond / 1000 : UNMEASURED_RATE);
  }

  get steadyRate(): number {
    return this.steadyBytes / this.steadyMs;
  }

  /** The rate to plan with. It falls while reads are overdue, so that work moves off a drive that has stopped answering. */
  rate(now: number): number {
    if (this.reads === 0) return this.steadyRate;
    return Math.min(this.recentBytes / this.recentMs, this.steadyRate * 1.25, this.queuedBytes / this.waited(now));
  }

  busyFor(now: number): number {
    if (this.reads === 0) return 0;
    const waited = this.waited(now);
    const left = this.queuedBytes / Math.min(this.recentBytes / this.recentMs, this.steadyRate * 1.25) - waited;
    // A read that is late is likely to take as long again.
    return Math.abs(left);
  }

  issue(bytes: number, now: number): void {
    if (this.reads === 0) {
      this.busySince = now;
      this.recentBytes = bytes / (1 - RECENT_MEMORY);
      this.recentMs = this.recentBytes / this.steadyRate;
    }
    this.reads += 1;
    this.queuedBytes += bytes;
    this.lastActive = now;
  }

  /** Corrects the length of a read in flight. */
  adjust(bytes: number): void {
    this.queuedBytes += bytes;
  }

  /** Reads overlap, so a read is charged the time since the one before it ended, not its own latency. */
  finish(bytes: number, now: number): void {
    const elapsed = this.waited(now);
    const kept = this.steadyAt === -Infinity ? 1 : Math.exp(Math.min(0, this.steadyAt - now) / STEADY_MS);
    this.steadyBytes = this.steadyBytes * kept + bytes;
    this.steadyMs = this.steadyMs * kept + elapsed;
    this.steadyAt = now;
    this.recentBytes = this.recentBytes * RECENT_MEMORY + bytes;
    this.recentMs = this.recentMs * RECENT_MEMORY + elapsed;
    this.abandon(bytes, now);
  }

  abandon(bytes: number, now: number): void {
    this.reads -= 1;
    this.queuedBytes -= bytes;
    this.busySince = Math.max(this.busySince, now);
    this.lastActive = this.busySince;
  }

  private waited(now: number): number {
    return Math.max(1e-6, now - this.busySince);
  }
}
