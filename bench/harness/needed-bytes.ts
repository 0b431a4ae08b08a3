// Adds up the stored bytes of the experts that layers needed from the drives. Reads of wrong guesses are no part of a floor.
import type { LayerReport } from '../../coordinator/status.js';
import type { DriveRead } from '../../drive-workers/expert-supply.js';
import { sum } from '../../support/units.js';

export class NeededBytes {
  total = 0;
  /** By layer and expert, what has been read since that layer last ended. */
  private readonly read = new Map<number, Map<number, number>>();

  /** An expert counts for at most `expertBytes`, however often it was read. */
  constructor(private readonly expertBytes: number) {}

  noteRead({ layer, expert, bytes, failed }: DriveRead): void {
    if (failed) return;
    const ofLayer = this.read.get(layer) ?? new Map<number, number>();
    this.read.set(layer, ofLayer.set(expert, (ofLayer.get(expert) ?? 0) + bytes));
  }

  /** The report gives only the number of needed experts. They were read whole, so none is shorter than a cancelled guess. */
  noteLayer({ layer, reads }: LayerReport): void {
    const longestFirst = [...(this.read.get(layer)?.values() ?? [])].sort((a, b) => b - a);
    this.read.delete(layer);
    this.total += sum(longestFirst.slice(0, reads).map((bytes) => Math.min(bytes, this.expertBytes)));
  }
}
