// Moves a pass's rows from one device to another, through shared host memory. They go in parcels that take the two
// halves of one small buffer in turn, so that one device fills a half while the other empties the other.
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import type { Remote } from '../../gpu-worker/channel.js';
import { depthEntries } from '../../gpu-worker/models/k3/footprint.js';
import { lackingVectors, type Lack } from '../../gpu-worker/models/k3/residual-stream.js';
import type { K3Session } from '../../gpu-worker/session.js';
import type { K3Config } from '../../model/types.js';

const MOST_PARCEL_BYTES = 16 << 20;

export class HandOvers {
  readonly memory: Uint8Array;
  private readonly parcelBytes: number;

  /** A parcel has at most `chunkRows` rows, since it passes through a pass's temporary memory. */
  constructor(
    private readonly config: K3Config,
    private readonly chunkRows: number,
  ) {
    const widestRow = 4 * config.hidden * (depthEntries(config) + 1);
    this.parcelBytes = Math.min(chunkRows * widestRow, Math.max(widestRow, MOST_PARCEL_BYTES));
    this.memory = allocateAligned(2 * this.parcelBytes);
  }

  /** Resolves to the bytes that cross, once `from` has sent them all. Later steps of `to` run after it has them. */
  async run(from: Remote<K3Session>, to: Remote<K3Session>, rows: number, lack: Lack): Promise<number> {
    const rowBytes = 4 * this.config.hidden * lackingVectors(this.config, lack);
    const most = Math.min(this.chunkRows, Math.floor(this.parcelBytes / rowBytes));
    const receipts: (Promise<void> | undefined)[] = [];
    for (let firstRow = 0, half = 0; firstRow < rows; firstRow += most, half = 1 - half) {
      const parcel = { ...lack, firstRow, rows: Math.min(most, rows - firstRow), offset: half * this.parcelBytes };
      await receipts[half];
      await from.send(parcel);
      receipts[half] = to.receive(parcel);
    }
    return rows * rowBytes;
  }
}
