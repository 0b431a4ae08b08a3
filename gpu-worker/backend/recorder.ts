// Works out backend calls ahead of time, and makes them later.
//
// What it saves: from a layer's last expert until the next layer's routes are known, the drives have nothing to read.
// The JavaScript that builds those few dozen calls (slicing tensors, taking arena room) would lengthen that gap in every
// layer. So it runs earlier, while the GPU worker is waiting for experts, and the gap holds only the launches.
//
// Only calls made through `ops.backend` are recorded. One made through another reference to the backend runs at once,
// which is too early, so work that saves a state or streams weights must not be recorded.
import type { Backend } from './backend.js';
import type { Operations } from './operations.js';

type Call = readonly [method: string, args: unknown[]];

export class Recorder {
  private calls: readonly Call[] | undefined;

  constructor(private readonly ops: Operations) {}

  get hasRecording(): boolean {
    return this.calls !== undefined;
  }

  /** Holds back the backend calls of `work`. None of them may have a result. */
  record(work: () => void): void {
    const { ops } = this;
    const { backend } = ops;
    const calls: Call[] = [];
    const get =
      (_: Backend, method: string) =>
      (...args: unknown[]) =>
        void calls.push([method, args]);
    ops.backend = new Proxy(backend, { get });
    try {
      work();
    } finally {
      ops.backend = backend;
    }
    this.calls = calls;
  }

  /** Makes the recorded calls and forgets them. Returns false if nothing was recorded. */
  replay(): boolean {
    const { calls } = this;
    if (!calls) return false;
    this.calls = undefined;
    const methods = this.ops.backend as unknown as Record<string, (...args: unknown[]) => void>;
    for (const [method, args] of calls) methods[method](...args);
    return true;
  }
}
