// The memory that one open sequence takes for a device's layers: on the device, or in RAM when its state is paged.
import { recordBytes, type RecordShape } from '../../gpu-worker/models/k3/paged-state.js';
import { kdaInputFloats, stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import type { DevicePart, PlanInput } from './plan-input.js';

export interface SequenceSizes {
  /** Of each position's cache entries, which are always on the device. */
  readonly positionBytes: number;
  /** Of the recurrent state and of a journal, when they stay on the device. */
  readonly stateBytes: number;
  readonly journalBytes: number;
  /** The rows of a paged sequence's journal. In a plan for throughput it has none. */
  readonly pagedJournalRows: number;
  /** Of a paged state with its journal: in RAM, and on the device for the one layer that is there. */
  readonly pagedBytes: number;
  readonly recordBytes: number;
}

export function sequenceSizes({ config, drafts, options }: PlanInput, { isFirst, layers }: DevicePart): SequenceSizes {
  const attention = layers.map((layer) => config.attention[layer]);
  const shape = stateShape({ ...config, attention }, isFirst ? drafts.drafterCacheWidths : []);
  const [rows, inputFloats] = [drafts.maxWidth + 1, kdaInputFloats(config)];
  const record: RecordShape = { ...shape, inputFloats, journalRows: options.throughput ? 0 : rows };
  const isPageable = shape.kdaLayers > 0;
  return {
    positionBytes: stateBytes(shape, 1) - stateBytes(shape, 0),
    stateBytes: stateBytes(shape, 0),
    journalBytes: drafts.maxWidth && 4 * rows * shape.kdaLayers * inputFloats,
    pagedJournalRows: record.journalRows,
    pagedBytes: isPageable ? RangeReader.spanBytes(shape.kdaLayers * recordBytes(record)) : 0,
    recordBytes: isPageable ? recordBytes(record) : 0,
  };
}
