// Works out backend calls ahead of time, and makes them later.
//
// What it saves: from a layer's last expert until the next layer's routes are known, the drives have nothing to read.
// The JavaScript that builds those few dozen calls (slicing tensors, taking arena room) would lengthen that gap in every
// layer. So it runs earlier, while the GPU worker is waiting for experts, and the gap holds only the launches.
//
// While it records, it replaces the methods of the backend object itself, so no reference to the backend can run a call
// early. Afterwards the real methods are back, and ordinary calls cost nothing extra.
import type { Backend } from './backend.js';
import type { Operations } from './operations.js';

type Method = (...args: unknown[]) => unknown;
type Call = readonly [method: Method, args: unknown[]];

/** These queue nothing and wait for nothing, so they answer at once. */
const IMMEDIATE: readonly string[] = ['info', 'memory'] satisfies (keyof Backend)[];

/** The caller of these goes on as if they had happened, so they cannot be held back. */
const UNRECORDABLE: readonly string[] = [
  'allocate',
  'wrap',
  'read',
  'mark',
  'reached',
  'waitFor',
  'close',
] satisfies (keyof Backend)[];

/** The source of a `write` may be reused as soon as the call returns. */
function kept(argument: unknown): unknown {
  if (!ArrayBuffer.isView(argument)) return argument;
  const { buffer, byteOffset, byteLength } = argument;
  const View = argument.constructor as new (buffer: ArrayBufferLike) => ArrayBufferView;
  return new View(buffer.slice(byteOffset, byteOffset + byteLength));
}

function holdBack(name: string, method: Method, calls: Call[]): Method {
  if (!UNRECORDABLE.includes(name)) return (...args) => void calls.push([method, args.map(kept)]);
  return () => {
    throw new Error(`${name} cannot be called while the backend's calls are being recorded`);
  };
}

export class Recorder {
  private calls: readonly Call[] | undefined;

  constructor(private readonly ops: Operations) {}

  get hasRecording(): boolean {
    return this.calls !== undefined;
  }

  /** Holds back all the backend calls of `work`. One that has a result or waits for the device throws. */
  record(work: () => void): void {
    const backend = this.ops.backend as unknown as Record<string, Method>;
    const calls: Call[] = [];
    const real: [name: string, method: Method][] = [];
    for (const name in backend) if (!IMMEDIATE.includes(name)) real.push([name, backend[name]]);
    for (const [name, method] of real) backend[name] = holdBack(name, method, calls);
    try {
      work();
    } finally {
      for (const [name, method] of real) backend[name] = method;
    }
    this.calls = calls;
  }

  /** Makes the recorded calls and forgets them. Returns false if nothing was recorded. */
  replay(): boolean {
    const { calls } = this;
    if (!calls) return false;
    this.calls = undefined;
    const { backend } = this.ops;
    for (const [method, args] of calls) method.apply(backend, args);
    return true;
  }
}
