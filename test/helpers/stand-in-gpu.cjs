// A stand-in for a GPU, made of the CPU backend. Its streams run late and in any order that the fences allow, so a
// missing fence gives wrong bytes here as it would on a real card.

const STREAMS = [0, 1, 2];
const [COMPUTE, TRANSFER] = STREAMS;
/** The operations whose first argument is a stream. All others run on the compute stream. */
const NAMES_ITS_STREAM = /^(copyBytes|check|unpack)/;

/** By order, how many queued steps each stream runs after every call. The rest run only when they are waited for. */
const ORDERS = {
  late: () => [0, 0, 0],
  'compute first': () => [Infinity, 0, 0],
  'transfers first': () => [0, Infinity, Infinity],
  shuffled: (random) => STREAMS.map(() => (random() < 0.1 ? 12 * random() : 0)),
};

function randomNumbers(seed) {
  let state = seed;
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

class Streams {
  queues = [[], [], []];
  issued = [0, 0, 0];
  reached = [0, 0, 0];

  constructor(order, seed) {
    const random = randomNumbers(seed);
    this.stepsAhead = () => ORDERS[order](random);
  }

  /** A step is `{ work }`, `{ mark }`, or `{ heldUntil, heldBy }`: a mark, and the stream that must reach it. */
  queue(stream, step) {
    this.queues[stream].push(step);
    for (const [running, steps] of this.stepsAhead().entries()) {
      for (let done = 0; done < steps && this.runStep(running);) done += 1;
    }
  }

  mark(stream) {
    const mark = ++this.issued[stream];
    this.queue(stream, { mark });
    return mark;
  }

  /** False if the stream is empty or held. */
  runStep(stream) {
    const [step] = this.queues[stream];
    if (!step || step.heldUntil > this.reached[step.heldBy]) return false;
    this.queues[stream].shift();
    step.work?.();
    this.reached[stream] = step.mark ?? this.reached[stream];
    return true;
  }

  /** Runs one step of `stream`, or of the stream that holds it. */
  advance(stream) {
    for (let [next, tries] = [stream, STREAMS.length]; !this.runStep(next); next = this.queues[next][0].heldBy) {
      if (--tries === 0 || this.queues[next].length === 0) throw new Error('the streams wait for each other');
    }
  }

  finish(stream) {
    while (this.queues[stream].length > 0) this.advance(stream);
  }
}

const sum = (values) => [...values].reduce((total, value) => total + value, 0);

/** A caller may reuse an argument's memory as soon as the call returns. */
function snapshot(value) {
  if (value instanceof DataView) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice();
  if (ArrayBuffer.isView(value)) return new value.constructor(value);
  if (Array.isArray(value)) return value.map(snapshot);
  if (!value?.outputs && !value?.spans) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, snapshot(field)]));
}

/** The fields of a job, a run or a copy that hold tensors or pieces. */
const HOLDERS = ['pieces', 'state', 'keys', 'out', 'x'];

function buffersIn(value) {
  if (Array.isArray(value)) return value.flatMap(buffersIn);
  if (typeof value !== 'object' || value === null) return [];
  if (value.buffer !== undefined) return value.buffer;
  return value.spans ? [value.target, value.source] : HOLDERS.flatMap((name) => buffersIn(value[name]));
}

/**
 * `order` is a key of ORDERS. With `sharesHostMemory` it reads host memory in place, as Metal does; without, it has
 * `memoryBytes` of its own, of which its driver takes `heldBytes`. It may be `integrated`, or pin only `pinLimitBytes`.
 * `skipsFence()` is asked at every fence, and true makes that fence do nothing.
 */
function standInGpu(cpu, settings = {}) {
  const { order = 'shuffled', seed = 1, sharesHostMemory = false, memoryBytes = 2e9 } = settings;
  const { heldBytes = 0, integrated = false, pinLimitBytes = Infinity, skipsFence = () => false } = settings;
  const streams = new Streams(order, seed);
  const allocated = new Map();
  /** By buffer, how many of its bytes could not be pinned. */
  const wrapped = new Map();
  let pinnedBytes = 0;
  const freeBytes = () => memoryBytes - sum(allocated.values());

  const deferred =
    (name, operation) =>
    (...args) => {
      if (!sharesHostMemory && buffersIn(args).some((buffer) => wrapped.has(buffer))) {
        throw new Error(`${name} cannot use host memory on this device`);
      }
      const kept = args.map(snapshot);
      streams.queue(NAMES_ITS_STREAM.test(name) ? args[0] : COMPUTE, { work: () => operation(...kept) });
    };
  const names = Object.getOwnPropertyNames(Object.getPrototypeOf(cpu)).filter((name) => name !== 'constructor');

  return {
    ...Object.fromEntries(names.map((name) => [name, deferred(name, cpu[name].bind(cpu))])),
    /** As on CUDA, a copy from memory that is not pinned blocks until it has been staged. */
    copyBytes(stream, target, targetOffset, source, ...range) {
      streams.queue(stream, { work: () => cpu.copyBytes(stream, target, targetOffset, source, ...range) });
      if (wrapped.get(source) > 0) streams.finish(stream);
    },
    info: () => ({ ...cpu.info(), description: 'Stand-in GPU', sharesHostMemory, integrated }),
    memory: () => ({ ...cpu.memory(), free: freeBytes(), total: memoryBytes, unpinnedBytes: sum(wrapped.values()) }),
    close: () => cpu.close(),

    /** New memory holds NaN, so that reading it too early shows. */
    allocate(bytes) {
      if (bytes > freeBytes() - heldBytes) throw new Error(`the GPU is out of memory: ${bytes} bytes are needed`);
      const buffer = cpu.allocate(bytes);
      cpu.write(buffer, 0, new Uint8Array(bytes).fill(0xff));
      allocated.set(buffer, bytes);
      return buffer;
    },
    wrap(memory) {
      const buffer = cpu.wrap(memory);
      const isPinned = pinnedBytes + memory.length <= pinLimitBytes;
      if (isPinned) pinnedBytes += memory.length;
      wrapped.set(buffer, isPinned ? 0 : memory.length);
      return buffer;
    },
    free(buffer) {
      let streamsLeft = STREAMS.length;
      const work = () => --streamsLeft === 0 && cpu.free(buffer);
      // A stream with nothing queued may never run again.
      for (const stream of STREAMS) {
        if (streams.queues[stream].length > 0) streams.queue(stream, { work });
        else work();
      }
      allocated.delete(buffer);
      wrapped.delete(buffer);
    },
    write(buffer, offset, source) {
      const kept = snapshot(source);
      streams.queue(COMPUTE, { work: () => cpu.write(buffer, offset, kept) });
    },
    read(buffer, offset, target) {
      streams.finish(COMPUTE);
      cpu.read(buffer, offset, target);
    },

    mark: (stream) => streams.mark(stream),
    /** Each poll lets the stream take one step, so that a polling loop ends. */
    reached(stream, mark) {
      if (skipsFence()) return true;
      if (streams.reached[stream] < mark) streams.advance(stream);
      return streams.reached[stream] >= mark;
    },
    waitFor(stream, mark) {
      if (!skipsFence()) while (streams.reached[stream] < mark) streams.advance(stream);
    },
    holdUntil(stream, mark, heldBy = stream === COMPUTE ? TRANSFER : COMPUTE) {
      if (!skipsFence()) streams.queue(stream, { heldUntil: mark, heldBy });
    },
  };
}

module.exports = { standInGpu, ORDERS: Object.keys(ORDERS) };
