// The operations of a K3 layer at the real model's shapes, each with the work that it cannot avoid.
import { ElementType, Elementwise, Stream, type Backend, type Capability } from '../../gpu-worker/backend/backend.js';
import { perHeadWeights, sliceCols } from '../../gpu-worker/backend/tensor.js';
import { PACKED_WEIGHTS_RATIO } from '../../model/packing/weights.js';
import { BLOCK_BYTES, EXPERT_BYTES, INNER, LATENT, type KernelData } from './data.js';

export interface KernelCase {
  readonly name: string;
  /** Weight bytes read, where they are the limit. */
  readonly bytes?: number;
  /** Multiplications and additions of the float32 computation, where they are the limit. */
  readonly flops?: number;
  /** What a backend must have to run it. */
  readonly needs?: Capability;
  /** Picks fresh operands and returns the call to time. */
  prepare(backend: Backend, data: KernelData): () => void;
}

const HIDDEN = 7168;
const HEADS = 96;
const HEAD_SIZE = 128;
const WIDE = HEADS * HEAD_SIZE;
const CHOSEN = 16;
const SITU_CAPS = [4, 25] as const;
const MEMORY_BOUND_ROWS = 8;

const rowsOf = (rows: number): string => (rows === 1 ? '1 row' : `${rows} rows`);

function work(rows: number, weights: number, bytes: number): Pick<KernelCase, 'bytes' | 'flops'> {
  return rows <= MEMORY_BOUND_ROWS ? { bytes } : { flops: 2 * rows * weights };
}

function matmul(format: 'bf16' | 'int8', rows: number, outputs: number, depth: number, heads = 1): KernelCase {
  const type = format === 'bf16' ? ElementType.bf16 : ElementType.i8;
  const count = heads * outputs * depth;
  return {
    name: `${format} ${heads > 1 ? `${heads}×` : ''}${outputs}×${depth}, ${rowsOf(rows)}`,
    ...work(rows, count, count * type),
    prepare(backend, { inputs, outputs: results }) {
      const weights = perHeadWeights(inputs.tensor(heads * outputs, 1, depth, type), heads);
      const scales = format === 'int8' ? inputs.tensor(outputs, heads, 1) : null;
      const [out, x] = [results.tensor(rows, heads, outputs), inputs.tensor(rows, heads, depth)];
      return () => backend.matmul(out, x, weights, scales, false);
    },
  };
}

function packedMatmul(rows: number, outputs: number, depth: number): KernelCase {
  return {
    name: `packed bf16 ${outputs}×${depth}, ${rowsOf(rows)}`,
    needs: 'multipliesPacked',
    ...work(rows, outputs * depth, outputs * depth * ElementType.bf16 * PACKED_WEIGHTS_RATIO),
    prepare(backend, { packed, inputs, outputs: results }) {
      const weights = packed.matrix(outputs, depth);
      const [out, x] = [results.tensor(rows, 1, outputs), inputs.tensor(rows, 1, depth)];
      return () => backend.matmul(out, x, weights, null, false);
    },
  };
}

/** Its rate counts the unpacked bytes. */
const unpackExpert: KernelCase = {
  name: 'packed expert, unpacked',
  needs: 'unpacksBlocks',
  bytes: EXPERT_BYTES,
  prepare(backend, { packed, outputs }) {
    const [{ buffer, spans }, flag, offset] = [packed.expert(), outputs.tensor(1, 1, 1), outputs.take(EXPERT_BYTES)];
    return () => backend.unpackBlocks(Stream.compute, flag, outputs.buffer, offset, buffer, spans, BLOCK_BYTES);
  },
};

/** A batch as gpu-worker/experts makes them. The rate counts the unpacked bytes. */
function unpackExperts(count: number): KernelCase {
  return {
    name: `${count} packed experts, unpacked`,
    needs: 'unpacksBlocks',
    bytes: count * EXPERT_BYTES,
    prepare(backend, { packed, outputs }) {
      const flag = outputs.tensor(1, 1, 1);
      const jobs = Array.from({ length: count }, () => {
        const { buffer, spans } = packed.expert();
        return { target: outputs.buffer, targetOffset: outputs.take(EXPERT_BYTES), source: buffer, spans };
      });
      return () => backend.unpackEach(Stream.compute, flag, jobs, BLOCK_BYTES);
    },
  };
}

function experts(count: number, rows: number): KernelCase {
  return {
    name: `mxfp4 ${count === 1 ? '1 expert' : `${count} experts`}, ${rowsOf(rows)}`,
    ...work(rows, count * 3 * LATENT * INNER, count * EXPERT_BYTES),
    prepare(backend, data) {
      const [out, x] = [data.outputs.tensor(rows, CHOSEN, LATENT), data.inputs.tensor(rows, 1, LATENT)];
      const jobs = Array.from({ length: count }, (_, choice) => ({
        pieces: [data.nextExpert()],
        outputs: Int32Array.from({ length: rows }, (__, row) => row * CHOSEN + choice),
      }));
      return () => backend.experts(out, x, jobs, INNER, ...SITU_CAPS);
    },
  };
}

function attend(rows: number, keyCount: number): KernelCase {
  const [keyCols, valueCols] = [576, 512];
  return {
    name: `attend ${keyCount} keys, ${rowsOf(rows)}`,
    flops: 2 * HEADS * (keyCols + valueCols) * rows * (keyCount - (rows - 1) / 2),
    prepare(backend, { inputs, outputs }) {
      const [out, q] = [outputs.tensor(rows, HEADS, valueCols), inputs.tensor(rows, HEADS, keyCols)];
      const keys = inputs.tensor(keyCount, 1, keyCols);
      return () => backend.attend(out, q, keys, sliceCols(keys, 0, valueCols), 192 ** -0.5, true);
    },
  };
}

/** Sequences that each have these rows, and a cache of their own. */
function attendRuns(sequences: number, rows: number, keyCount: number): KernelCase {
  const [keyCols, valueCols, allRows] = [576, 512, sequences * rows];
  return {
    name: `attend ${keyCount} keys, ${sequences} sequences of ${rowsOf(rows)}`,
    flops: 2 * HEADS * (keyCols + valueCols) * allRows * (keyCount - (rows - 1) / 2),
    prepare(backend, { inputs, outputs }) {
      const [out, q] = [outputs.tensor(allRows, HEADS, valueCols), inputs.tensor(allRows, HEADS, keyCols)];
      const runs = Array.from({ length: sequences }, (_, at) => ({
        row: at * rows,
        rows,
        keys: inputs.tensor(keyCount, 1, keyCols),
      }));
      return () => backend.attendRuns(out, q, runs, 192 ** -0.5);
    },
  };
}

/** K3.1's indexer, and its attention over the 2,048 keys that it keeps. */
function sparseAttention(rows: number, keyCount: number): KernelCase {
  const [indexHeads, keyCols, valueCols, kept] = [32, 576, 512, 2048];
  return {
    name: `sparse attention ${keyCount} keys, ${rowsOf(rows)}`,
    prepare(backend, { inputs, outputs }) {
      const [out, ids] = [outputs.tensor(rows, HEADS, valueCols), outputs.tensor(rows, 1, kept)];
      const [q, entries] = [inputs.tensor(rows, HEADS, keyCols), inputs.tensor(keyCount, 1, keyCols + HEAD_SIZE)];
      const [indexQ, weights] = [inputs.tensor(rows, indexHeads, HEAD_SIZE), inputs.tensor(rows, indexHeads, 1)];
      return () => {
        backend.selectKeys(ids, indexQ, weights, sliceCols(entries, keyCols, HEAD_SIZE));
        backend.attendSelected(
          out,
          q,
          sliceCols(entries, 0, keyCols),
          sliceCols(entries, 0, valueCols),
          ids,
          192 ** -0.5,
        );
      };
    },
  };
}

function rowOperations(rows: number): KernelCase[] {
  const operations: Record<string, KernelCase['prepare']> = {
    rmsNorm(backend, { inputs, outputs }) {
      const [out, x] = [outputs.tensor(rows, 1, HIDDEN), inputs.tensor(rows, 1, HIDDEN)];
      const weight = inputs.tensor(1, 1, HIDDEN);
      return () => backend.rmsNorm(out, x, weight, 1e-5);
    },
    depthMix(backend, { inputs, outputs }) {
      const [out, sources] = [outputs.tensor(rows, 1, HIDDEN), inputs.tensor(rows, 8, HIDDEN)];
      const query = inputs.tensor(1, 1, HIDDEN);
      return () => backend.depthMix(out, sources, query, 1e-5);
    },
    sigmoidGate(backend, { inputs, outputs }) {
      const [out, a, b] = [outputs.tensor(rows, 1, WIDE), inputs.tensor(rows, 1, WIDE), inputs.tensor(rows, 1, WIDE)];
      return () => backend.elementwise(Elementwise.sigmoidGate, out, a, b, ...SITU_CAPS);
    },
    shortConv(backend, { inputs, outputs }) {
      const [out, history] = [outputs.tensor(rows, 1, WIDE), outputs.tensor(3, 1, WIDE)];
      const [x, taps] = [inputs.tensor(rows, 1, WIDE), inputs.tensor(WIDE, 1, 4)];
      return () => backend.shortConv(out, x, taps, history);
    },
    deltaScan(backend, { inputs, outputs }) {
      const perHead = () => inputs.tensor(rows, HEADS, HEAD_SIZE);
      const [q, k, v, forget, beta] = [perHead(), perHead(), perHead(), perHead(), inputs.tensor(rows, HEADS, 1)];
      const [bias, rate] = [inputs.tensor(1, HEADS, HEAD_SIZE), inputs.tensor(1, HEADS, 1)];
      const [out, state] = [outputs.tensor(rows, HEADS, HEAD_SIZE), outputs.tensor(HEADS, HEAD_SIZE, HEAD_SIZE)];
      return () => backend.deltaScan(out, q, k, v, forget, beta, bias, rate, state, -5);
    },
    route(backend, { inputs, outputs }) {
      const [ids, shares] = [outputs.tensor(rows, 1, CHOSEN), outputs.tensor(rows, 1, CHOSEN)];
      const [logits, bias] = [inputs.tensor(rows, 1, 896), inputs.tensor(1, 1, 896)];
      return () => backend.route(ids, shares, logits, bias, 1);
    },
    combine(backend, { inputs, outputs }) {
      const [out, results] = [outputs.tensor(rows, 1, LATENT), inputs.tensor(rows, CHOSEN, LATENT)];
      const shares = inputs.tensor(rows, 1, CHOSEN);
      return () => backend.combine(out, results, shares);
    },
  };
  return Object.entries(operations).map(([name, prepare]) => ({ name: `${name}, ${rowsOf(rows)}`, prepare }));
}

const hostRoundTrip: KernelCase = {
  name: 'write and read 64 bytes',
  prepare(backend, { outputs }) {
    const [ids, offset] = [new Int32Array(CHOSEN), outputs.take(256)];
    return () => {
      backend.write(outputs.buffer, offset, ids);
      backend.read(outputs.buffer, offset, ids);
    };
  },
};

export const DECODE_CASES: readonly KernelCase[] = [
  matmul('bf16', 1, WIDE, HIDDEN),
  experts(CHOSEN, 1),
  matmul('bf16', 1, HIDDEN, WIDE),
  matmul('bf16', 1, LATENT, HIDDEN),
  matmul('bf16', 1, 896, HIDDEN),
  matmul('bf16', 1, HEAD_SIZE, HIDDEN),
  matmul('bf16', 1, HEADS, HIDDEN),
  matmul('bf16', 1, WIDE, HEAD_SIZE),
  matmul('bf16', 1, 512, HEAD_SIZE, HEADS),
  matmul('bf16', 1, HEAD_SIZE, 512, HEADS),
  matmul('bf16', 8, WIDE, HIDDEN),
  matmul('int8', 1, WIDE, HIDDEN),
  packedMatmul(1, WIDE, HIDDEN),
  packedMatmul(8, WIDE, HIDDEN),
  packedMatmul(1, HIDDEN, WIDE),
  packedMatmul(1, LATENT, HIDDEN),
  packedMatmul(1, 896, HIDDEN),
  unpackExpert,
  unpackExperts(6),
  experts(1, 1),
  experts(1, 8),
  attend(1, 512),
  sparseAttention(1, 8192),
  ...rowOperations(1),
  hostRoundTrip,
];

const PROMPT = 8192;

export const LONG_CASES: readonly KernelCase[] = [
  matmul('bf16', 16, WIDE, HIDDEN),
  matmul('bf16', 512, WIDE, HIDDEN),
  matmul('bf16', PROMPT, WIDE, HIDDEN),
  matmul('int8', PROMPT, WIDE, HIDDEN),
  matmul('bf16', PROMPT, 512, HEAD_SIZE, HEADS),
  ...[16, 32, 40, 512, PROMPT].map((rows) => packedMatmul(rows, WIDE, HIDDEN)),
  experts(1, 32),
  experts(1, 150),
  attend(PROMPT, PROMPT),
  attend(1, 131_072),
  attendRuns(256, 1, 512),
  attendRuns(200, 8, 512),
  sparseAttention(PROMPT - 2048, PROMPT),
  sparseAttention(1, 131_072),
  ...rowOperations(PROMPT),
];
