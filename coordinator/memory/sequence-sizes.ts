// The memory that one open sequence takes for a device's layers: on the device, or in RAM when its state is paged.
import { recordBytes, type RecordShape } from '../../gpu-worker/models/k3/paged-state.js';
import { kdaInputFloats, stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import type { DevicePart, PlanInput } from './plan-input.js';

export interface SequenceSizes {
  /** The most speculative rows of one sequence in a pass. */
  readonly journalRows: number;
  /** Of each position's cache entries, which are always on the device. */
  readonly positionBytes: number;
  /** Of the recurrent state and the journal, when they stay on the device. */
  readonly residentBytes: number;
  /** When they are paged: in RAM, and on the device for the one layer that is there. */
  readonly pagedBytes: number;
  readonly recordBytes: number;
}

export function sequenceSizes({ config, drafts }: PlanInput, { isFirst, layers }: DevicePart): SequenceSizes {
  const attention = layers.map((layer) => config.attention[layer]);
  const shape = stateShape({ ...config, attention }, isFirst ? drafts.drafterCacheWidths : []);
  const record: RecordShape = { ...shape, inputFloats: kdaInputFloats(config), journalRows: drafts.maxWidth + 1 };
  const journalBytes = drafts.maxWidth && 4 * record.journalRows * shape.kdaLayers * record.inputFloats;
  const isPageable = shape.kdaLayers > 0;
  return {
    journalRows: record.journalRows,
    positionBytes: stateBytes(shape, 1) - stateBytes(shape, 0),
    residentBytes: stateBytes(shape, 0) + journalBytes,
    pagedBytes: isPageable ? RangeReader.spanBytes(shape.kdaLayers * recordBytes(record)) : 0,
    recordBytes: isPageable ? recordBytes(record) : 0,
  };
}
