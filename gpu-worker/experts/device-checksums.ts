// The device's half of deferred checksums (drive-workers/deferred-checksums.ts): it checks uploaded blocks that the
// reading threads have not, and collects every verdict in one flag, which nothing waits for until the pass ends.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { TENSOR_ALIGNMENT } from '../backend/arena.js';
import type { Backend, ExpertPiece, Stream, Tensor } from '../backend/backend.js';
import { drain } from '../backend/device.js';
import { matrix } from '../backend/tensor.js';

export class DeviceChecksums {
  /** The device sets this when a block does not match. */
  readonly damage: Tensor;
  /** By device slot, the checksum of each block that has been uploaded to it and not yet checked, or 0. */
  private readonly pending = new Map<number, Uint32Array>();

  constructor(
    private readonly backend: Backend,
    private readonly blockBytes: number,
  ) {
    this.damage = matrix(backend.allocate(TENSOR_ALIGNMENT), 0, 1, 1);
    this.clearDamage();
  }

  noteUpload(slot: number, firstBlock: number, blocks: number, unchecked: readonly number[] | undefined): void {
    let checksums = this.pending.get(slot);
    if (!checksums && unchecked) this.pending.set(slot, (checksums = new Uint32Array(BLOCKS_PER_EXPERT)));
    if (unchecked) checksums?.set(unchecked, firstBlock);
    else checksums?.fill(0, firstBlock, firstBlock + blocks);
  }

  /** For a slot that is filled by other means than an upload. */
  forget(slot: number): void {
    this.pending.delete(slot);
  }

  /** Queues the check of whatever is unchecked in `slot`, which lies at `place`. */
  check(stream: Stream, slot: number, place: ExpertPiece): void {
    const checksums = this.pending.get(slot);
    if (!checksums) return;
    this.pending.delete(slot);
    this.backend.checkBlocks(stream, this.damage, place.buffer, place.offset, this.blockBytes, checksums);
  }

  /** Whether a check has failed since this was last asked. The transfer stream must have been drained. */
  takeDamage(): boolean {
    const flag = new Float32Array(1);
    this.backend.read(this.damage.buffer, 0, flag);
    if (flag[0] !== 0) this.clearDamage();
    return flag[0] !== 0;
  }

  private clearDamage(): void {
    this.backend.fill(this.damage, 0);
    drain(this.backend);
  }
}
