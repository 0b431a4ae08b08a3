// The memory of drafts past the width that the plan holds room for. With K3 each takes 15 MB, mostly for its journal.
// That room is borrowed for one pass as a long prompt's is, from the expert cache first, so it is counted in pass rows.
import { MAX_SPECULATIVE_ROWS, passRowBytes } from '../../gpu-worker/models/k3/footprint.js';
import { kdaInputFloats, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import type { K3Config } from '../../model/types.js';
import { sum } from '../../support/units.js';

/** With the anchor, these fill the smallest chunk, in which a sequence's speculative rows must stay together. */
export const MAX_DRAFTS = 255;

export class WideDrafts {
  /** The pass rows that take as much memory as one draft's journal and logits. */
  private readonly rowsEach: number;
  /** The rows of the workspace that is held at all times. Only those beyond it are borrowed. */
  private readonly standingRows: number;

  /** The plan holds room for `plannedDrafts` drafts of each of `parallel` sequences. */
  constructor(
    config: K3Config,
    private readonly plannedDrafts: number,
    parallel: number,
  ) {
    const floats = stateShape(config).kdaLayers * kdaInputFloats(config) + config.hidden + config.vocabulary;
    this.rowsEach = Math.ceil((4 * floats) / passRowBytes(config));
    this.standingRows = Math.max(MAX_SPECULATIVE_ROWS, parallel * (plannedDrafts + 1));
  }

  /** The rows, beyond its own, whose room a pass with these numbers of drafts must borrow. */
  borrowedRows(drafts: readonly number[]): number {
    const wide = sum(drafts.map((count) => Math.max(0, count - this.plannedDrafts)));
    return wide === 0 ? 0 : this.standingRows + wide * this.rowsEach;
  }

  /** The most drafts for each of that many `sequences`, when there is room for a pass of `passRows` rows. */
  limit(sequences: number, passRows: number): number {
    const spare = passRows - this.standingRows - sequences * (this.plannedDrafts + 1);
    return Math.min(MAX_DRAFTS, this.plannedDrafts + Math.max(0, Math.floor(spare / sequences / (this.rowsEach + 1))));
  }
}
