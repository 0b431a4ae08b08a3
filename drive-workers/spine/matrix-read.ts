// The read of one spine matrix: cuts it into parts of an expert's size, which the dispatcher spreads over the drives.
import { BLOCKS_PER_EXPERT } from '../../model/expert-geometry.js';
import { UserError } from '../../support/errors.js';
import type { Priority } from '../dispatch/dispatcher.js';
import { BufferLost } from '../drive-protocol.js';
import type { SpineMatrix, SpineRead, SpineTarget } from '../expert-supply.js';
import type { SpineHolder } from '../holder.js';
import type { ReadLoop } from '../read-loop.js';
import { SpinePart, type PartOwner } from './part.js';

export interface MatrixSetting {
  readonly loop: ReadLoop;
  readonly blockBytes: number;
  /** By drive. */
  readonly holders: readonly (readonly SpineHolder[])[];
  /** The reads whose memory may still be written to. */
  readonly running: Set<MatrixRead>;
  readonly onFailure: (error: UserError, matrix: SpineMatrix, part: number) => void;
}

export interface MatrixOrder {
  readonly matrix: SpineMatrix;
  readonly target: SpineTarget;
  /** The memory that `target` names. It is held here for as long as a read may write to it. */
  readonly memory: Uint8Array;
  readonly priority: Priority;
  /** Reads only this part. */
  readonly onlyPart?: number;
}

export class MatrixRead implements SpineRead, PartOwner {
  readonly landed: Promise<void>;
  readonly matrix: SpineMatrix;
  readonly target: SpineTarget;
  readonly blockBytes: number;
  readonly holders: PartOwner['holders'];
  readonly #parts: SpinePart[];
  readonly #quiet: Promise<void>;
  #landing!: { resolve(): void; reject(error: Error): void };
  #quietening!: { resolve(): void; reject(error: Error): void };
  #partsLeft: number;
  #isOver = false;

  constructor(
    private readonly setting: MatrixSetting,
    readonly order: MatrixOrder,
  ) {
    ({ matrix: this.matrix, target: this.target } = order);
    ({ blockBytes: this.blockBytes, holders: this.holders } = setting);
    this.landed = new Promise((resolve, reject) => (this.#landing = { resolve, reject }));
    this.#quiet = new Promise((resolve, reject) => (this.#quietening = { resolve, reject }));
    for (const promise of [this.landed, this.#quiet]) promise.catch(() => undefined);
    const count = Math.ceil(this.matrix.bytes / (BLOCKS_PER_EXPERT * this.blockBytes));
    const numbers = order.onlyPart === undefined ? Array.from({ length: count }, (_, part) => part) : [order.onlyPart];
    this.#parts = numbers.map((part) => new SpinePart(this, part, order.priority));
    this.#partsLeft = numbers.length;
    setting.running.add(this);
    if (setting.loop.isClosed) this.close();
    for (const part of this.#parts) this.start(part);
  }

  promote(): void {
    for (const part of this.#parts) this.setting.loop.promote(part);
    this.setting.loop.schedule();
  }

  release(): Promise<void> {
    this.#end();
    return this.#quiet;
  }

  /** Call once the drive workers have ended. */
  close(): void {
    this.#abort(new UserError(`cannot read ${this.matrix.name}: the drives are closed`));
    this.#quietening.resolve();
  }

  start(part: SpinePart): void {
    if (this.#isOver) return;
    this.setting.loop.start(part, part.destination());
    this.setting.loop.schedule();
  }

  onLanded(): void {
    if (--this.#partsLeft > 0) return;
    this.#end();
    this.#landing.resolve();
  }

  onFailed(error: UserError, { part }: SpinePart): void {
    if (!this.#isOver) this.setting.onFailure(error, this.matrix, part);
    this.#abort(error);
  }

  onQuiet(): void {
    if (!this.#isOver || this.#parts.some(({ users }) => users > 0)) return;
    this.setting.running.delete(this);
    this.#quietening.resolve();
  }

  onBlocked(): void {
    const error = new BufferLost(`cannot read ${this.matrix.name}: a read is blocked in the kernel`);
    this.#quietening.reject(error);
    this.#abort(error);
  }

  #abort(error: Error): void {
    if (!this.#isOver) this.#landing.reject(error);
    this.#end();
  }

  #end(): void {
    if (this.#isOver) return;
    this.#isOver = true;
    for (const part of this.#parts) this.setting.loop.withdraw(part);
    this.onQuiet();
  }
}
