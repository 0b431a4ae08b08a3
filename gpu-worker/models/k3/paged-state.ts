// A sequence's recurrent state and journal in pinned RAM, for when the device has no room to keep them. state-pager.ts
// takes them through the device a layer at a time. Each KDA layer has one record: its state, then its journal's rows.
import { roundUp } from '../../../support/units.js';
import { TENSOR_ALIGNMENT } from '../../backend/arena.js';
import type { Backend, Tensor } from '../../backend/backend.js';
import { matrix, sliceCols } from '../../backend/tensor.js';
import { HostWeightBuffer } from '../../weights/buffers.js';

export interface RecordShape {
  readonly kdaLayers: number;
  readonly kdaFloats: number;
  /** Of one row of the journal. */
  readonly inputFloats: number;
  readonly journalRows: number;
}

export const recordBytes = ({ kdaFloats, inputFloats, journalRows }: RecordShape): number =>
  roundUp(4 * (kdaFloats + journalRows * inputFloats), TENSOR_ALIGNMENT);

/** Rows of a journal that have been accepted, but are not yet part of the state. */
export interface Unreplayed {
  from: number;
  to: number;
}

export class PagedState {
  /** New memory is zero, which is the state of an empty sequence. */
  readonly host: HostWeightBuffer;
  /** By KDA layer. Replaying waits for the layer's next visit to the device, so that accepting rows moves no bytes. */
  readonly unreplayed: readonly Unreplayed[];
  /** Where the pager puts the record of the layer that is on the device. */
  onDevice: Tensor | undefined;

  constructor(
    backend: Backend,
    readonly shape: RecordShape,
  ) {
    this.host = new HostWeightBuffer(backend, shape.kdaLayers * recordBytes(shape));
    this.unreplayed = Array.from({ length: shape.kdaLayers }, () => ({ from: 0, to: 0 }));
  }

  get isUpToDate(): boolean {
    return this.unreplayed.every(({ from, to }) => from === to);
  }

  /** Accepts the next `rows` speculative rows of the last pass. */
  accept(rows: number): void {
    for (const layer of this.unreplayed) layer.to += rows;
  }

  /** The state of the layer that is on the device. */
  memory(): Tensor {
    return sliceCols(this.record(), 0, this.shape.kdaFloats);
  }

  /** Rows of the journal of the layer that is on the device. */
  journal(firstRow: number, rows: number): Tensor {
    const { kdaFloats, inputFloats, journalRows } = this.shape;
    if (firstRow + rows > journalRows) throw new Error(`the journal has room for ${journalRows} speculative rows`);
    const { buffer, offset } = this.record();
    return matrix(buffer, offset + 4 * (kdaFloats + firstRow * inputFloats), rows, inputFloats);
  }

  /** A layer's state as it lies in RAM. */
  hostMemory(kdaIndex: number): Uint8Array {
    const start = kdaIndex * recordBytes(this.shape);
    return this.host.memory.subarray(start, start + 4 * this.shape.kdaFloats);
  }

  private record(): Tensor {
    if (!this.onDevice) throw new Error('the state is not on the device');
    return this.onDevice;
  }
}
