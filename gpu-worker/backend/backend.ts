// The typed boundary of a compute addon. native/backend.h declares the same interface in C++.
//
// Exactness: what an operation writes for a row depends, to the bit, only on that row's inputs and the other
// dimensions. It never depends on the number of rows, a row's place among them, addresses, strides or thread count.
// The addon checks every handle, shape, offset and length, and throws before it touches memory.

export type BackendName = 'cpu' | 'cuda' | 'metal';
export type BufferHandle = number;

/**
 * Work runs in order within a stream. An operation that names none runs on `compute`. Uploads go on `transfer` and
 * large copies to the host on `download`, so that the arithmetic and both directions of the link can be busy at once.
 */
export const Stream = { compute: 0, transfer: 1, download: 2 } as const;
export type Stream = (typeof Stream)[keyof typeof Stream];

/** A type's code is its size in bytes. `route` and `selectKeys` write int32 ids into a tensor of type f32. */
export const ElementType = { f32: 4, bf16: 2, i8: 1 } as const;
export type ElementType = (typeof ElementType)[keyof typeof ElementType];

/**
 * A [rows, heads, cols] view; a plain matrix has one head. Element (r, h, c) lies at byte
 * `offset + (r × rowStride + h × headStride + c) × type`. An input's stride may be 0. `offset` is a multiple of 4.
 * All tensors are f32 except `matmul`'s weights. No dimension is 0.
 */
export interface Tensor {
  readonly buffer: BufferHandle;
  readonly offset: number;
  readonly type: ElementType;
  readonly rows: number;
  readonly heads: number;
  readonly cols: number;
  readonly rowStride: number;
  readonly headStride: number;
  /**
   * Only for `matmul`'s bf16 weights: `buffer` holds them packed, and `offset` counts bytes of the unpacked matrix.
   * Rows then start at multiples of 16 values, and are fastest at multiples of 256.
   */
  readonly packing?: Packing;
}

/** Where the output of model/packing/weights.ts lies in a buffer. `offset` is a multiple of 16, and fastest at one of 32. */
export interface Packing {
  readonly offset: number;
  readonly bytes: number;
  /** How many BF16 values were packed. */
  readonly values: number;
}

export const Elementwise = {
  /** a + b */
  add: 0,
  /** a · b */
  multiply: 1,
  /** sigmoid(a) · b */
  sigmoidGate: 2,
  /** silu(a) · b */
  siluGate: 3,
  /** gateCap·tanh(a/gateCap)·sigmoid(a) · upCap·tanh(b/upCap) */
  situ: 4,
  /** a/2 · (1 + tanh(sqrt(2/π) · (a + 0.044715·a³))). b is ignored. */
  geluTanh: 5,
  /** a/2 · (1 + erf(a / sqrt(2))). b is ignored. */
  geluErf: 6,
} as const;
export type Elementwise = (typeof Elementwise)[keyof typeof Elementwise];

/** Consecutive blocks, out of an expert's 51, that are contiguous in memory. */
export interface ExpertPiece {
  readonly buffer: BufferHandle;
  readonly offset: number;
  readonly blocks: number;
}

export interface ExpertJob {
  /** In block order. A backend that does not share host memory takes one piece, at a multiple of 16 bytes. */
  readonly pieces: readonly ExpertPiece[];
  /** The outputs to compute, each `row × out.heads + choice`. */
  readonly outputs: Int32Array;
}

/** Two contiguous tensors of one shape. */
export interface Copy {
  readonly out: Tensor;
  readonly x: Tensor;
}

/** Consecutive rows of one sequence. A call's runs are in ascending order and share no row. It leaves other rows alone. */
export interface RowRun {
  readonly row: number;
  readonly rows: number;
}

/** A run, and the contiguous state that it advances. No two runs of a call share one. */
export interface StateRun extends RowRun {
  readonly state: Tensor;
  /** The rows get the same outputs, but the state is left as it was. */
  readonly readOnly?: boolean;
}

/** A run whose rows stand at the last positions of `keys` [positions, 1, cols]. A call's keys have one `rowStride`. */
export interface KeyRun extends RowRun {
  readonly keys: Tensor;
}

/** The arguments of one `checkSpans`. */
export interface CheckJob {
  readonly buffer: BufferHandle;
  readonly spans: Uint32Array;
  readonly checksums: Uint32Array;
}

/** The arguments of one `unpackBlocks`. */
export interface UnpackJob {
  readonly target: BufferHandle;
  readonly targetOffset: number;
  readonly source: BufferHandle;
  readonly spans: Uint32Array;
}

export interface BackendInfo {
  /** For people, such as "NVIDIA H200" or "CPU (avx2, 16 threads)". */
  readonly description: string;
  /** Whether operations read wrapped host memory in place. If not, only `copyBytes` takes wrapped buffers. */
  readonly sharesHostMemory: boolean;
  /** Whether a device that copies from the host nevertheless has the host's RAM as its memory, as a DGX Spark does. */
  readonly integrated: boolean;
  /** Whether `matmul` takes packed weights. */
  readonly multipliesPacked: boolean;
  /** Whether it has the operations that check and unpack blocks. A device with memory of its own always does. */
  readonly unpacksBlocks: boolean;
  readonly maxBufferBytes: number;
  /** CUDA only: names the physical GPU, as `nvidia-smi -L` does. Backends with the same one share its memory and link. */
  readonly uuid?: string;
  /** CUDA only, such as "sm_90". GPUs of one architecture run the same kernels, and give the same bits. */
  readonly architecture?: string;
}

/** What the driver says of a GPU that has not been opened. */
export interface ListedGpu extends Required<Pick<BackendInfo, 'description' | 'uuid' | 'architecture' | 'integrated'>> {
  readonly ordinal: number;
  readonly totalBytes: number;
  /** Why it cannot be used, if that is known already. */
  readonly problem?: string;
}

/** The groups of operations that a backend may lack. */
export type Capability = 'multipliesPacked' | 'unpacksBlocks';

export interface Backend {
  info(): BackendInfo;
  /**
   * The device's own memory, or its recommended share of the host's. Both are 0 for the CPU. `unpinnedBytes` is there
   * only while some wrapped memory could not be pinned.
   */
  memory(): { readonly free: number; readonly total: number; readonly unpinnedBytes?: number };
  /** Frees every buffer. Later calls throw. */
  close(): void;

  /** Uninitialised, and aligned to 256 bytes. */
  allocate(bytes: number): BufferHandle;
  /**
   * Pins or maps `memory` without copying and keeps it alive. Its address and length are multiples of 16 KiB.
   * Memory that cannot be pinned still works: the driver stages its copies, which is slower and blocks the caller.
   * Backends may wrap the same memory, or a part of what one has wrapped. It is pinned once, until the last frees it.
   */
  wrap(memory: Uint8Array): BufferHandle;
  /** Safe while queued work still uses the buffer. */
  free(buffer: BufferHandle): void;
  /** Ordered on `compute`. `source` may be reused at once. */
  write(buffer: BufferHandle, offset: number, source: ArrayBufferView): void;
  /** Waits for `compute`. */
  read(buffer: BufferHandle, offset: number, target: ArrayBufferView): void;
  copyBytes(
    stream: Stream,
    target: BufferHandle,
    targetOffset: number,
    source: BufferHandle,
    sourceOffset: number,
    bytes: number,
  ): void;

  /** Submits what is queued on `stream` and names that point. A stream's marks count up from 1; 0 is always reached. */
  mark(stream: Stream): number;
  reached(stream: Stream, mark: number): boolean;
  /** Blocks the calling thread. */
  waitFor(stream: Stream, mark: number): void;
  /**
   * Holds later work on `stream` until `ofStream` reaches `mark`. By default `compute` waits for `transfer`, and the
   * others for `compute`.
   */
  holdUntil(stream: Stream, mark: number, ofStream?: Stream): void;

  fill(out: Tensor, value: number): void;
  /** The tensors do not overlap. */
  copy(out: Tensor, x: Tensor): void;
  /** Many copies at once, in no order: no `out` overlaps any other tensor of the call. */
  copyEach(copies: readonly Copy[]): void;
  /** `out` may be `a` or `b`. The caps matter to `situ` only. */
  elementwise(kind: Elementwise, out: Tensor, a: Tensor, b: Tensor, gateCap: number, upCap: number): void;
  /** out[r,h] = weight ⊙ x[r,h] / sqrt(mean(x[r,h]²) + epsilon), with weight [1, 1, cols]. `out` may be `x`. */
  rmsNorm(out: Tensor, x: Tensor, weight: Tensor, epsilon: number): void;
  /** As `rmsNorm` of x[r,h] − mean(x[r,h]), plus `bias` [1, 1, cols]. */
  layerNorm(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor, epsilon: number): void;
  /**
   * out[r,h,o] = Σ_i x[r,h,i] · weights[o,h,i], times scales[o,h,0] for i8 weights (null for bf16). With `accumulate`
   * the finished product is added to `out`. Columns are a multiple of 16. Where host memory is not shared, the rows
   * of `x` and `weights` start at multiples of 16 bytes. Packed weights give the same bits as unpacked ones. They are
   * not checked here: damaged ones give wrong values, but nothing outside their `packing` is read.
   */
  matmul(out: Tensor, x: Tensor, weights: Tensor, scales: Tensor | null, accumulate: boolean): void;
  /** out[r,0] = Σ_h softmax_h(rms(sources[r,h]) · query) · sources[r,h], with query [1, 1, cols] and ≤ 128 heads. */
  depthMix(out: Tensor, sources: Tensor, query: Tensor, epsilon: number): void;
  /**
   * A causal convolution over rows, then SiLU. `taps` is [cols, 1, width ≤ 8], oldest first. `history` is
   * [width − 1, 1, cols], oldest first: the rows before `x` on entry, the last rows after. `out` is not `x`.
   */
  shortConv(out: Tensor, x: Tensor, taps: Tensor, history: Tensor): void;
  /**
   * KDA's recurrence, row after row. `out`, `q`, `k`, `v` and `forget` are [rows, heads, size], where size is 32, 64
   * or 128. `q` and `k` are scaled here by 1/sqrt(Σx² + 1e-6), and `out` by 1/sqrt(size). `beta` [rows, heads, 1] is
   * taken before its sigmoid. decay = exp(lowerBound · sigmoid(rate · (forget + bias))), with `bias` [1, heads, size]
   * and `rate` [1, heads, 1]. `state` is [heads, size (key), size (value)], contiguous, and updated in place.
   */
  deltaScan(
    out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    forget: Tensor,
    beta: Tensor,
    bias: Tensor,
    rate: Tensor,
    state: Tensor,
    lowerBound: number,
  ): void;
  /** `shortConv` on each run's rows, with its state as the history, and the same bits. */
  shortConvRuns(out: Tensor, x: Tensor, taps: Tensor, runs: readonly StateRun[]): void;
  /** As `shortConvRuns`, for `deltaScan`. */
  deltaScanRuns(
    out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    forget: Tensor,
    beta: Tensor,
    bias: Tensor,
    rate: Tensor,
    runs: readonly StateRun[],
    lowerBound: number,
  ): void;
  /**
   * out[r,h] = softmax(scale · q[r,h] · keys[:,g]) · values[:,g], with g = floor(h / (q.heads / keys.heads)).
   * With `causal` the queries stand at the last key positions, so row r sees keys.rows − q.rows + r + 1 keys.
   * Columns are multiples of 16, at most 576 for keys and 512 for values, and rows start at multiples of 16 bytes.
   */
  attend(out: Tensor, q: Tensor, keys: Tensor, values: Tensor, scale: number, causal: boolean): void;
  /**
   * Writes, in ascending order, the int32 positions s of the `ids.cols` keys with the largest
   * Σ_h weights[r,h,0] · max(0, q[r,h] · keys[s,0]). A tie goes to the earlier key, and −0 equals +0. Rows see keys as
   * in causal attention, and each sees at least `ids.cols`. `q` has at most 64 heads. Columns are a multiple of 16, at
   * most 256, and rows start at multiples of 16 bytes. The ids are distinct and in range even when scores are NaN.
   */
  selectKeys(ids: Tensor, q: Tensor, weights: Tensor, keys: Tensor): void;
  /**
   * As `attend` without a mask, over the keys and values of one head at row r's `ids` [rows, 1, count]. It gives the
   * bits that `attend` gives over a copy of those. An id out of range stands for the last key.
   */
  attendSelected(out: Tensor, q: Tensor, keys: Tensor, values: Tensor, ids: Tensor, scale: number): void;
  /** Causal `attend` on each run's rows, with the same bits. The values are the first `out.cols` columns of the keys. */
  attendRuns(out: Tensor, q: Tensor, runs: readonly KeyRun[], scale: number): void;
  /** `selectKeys` on each run's rows. */
  selectKeysRuns(ids: Tensor, q: Tensor, weights: Tensor, runs: readonly KeyRun[]): void;
  /** As `attendRuns`, for `attendSelected`. */
  attendSelectedRuns(out: Tensor, q: Tensor, runs: readonly KeyRun[], ids: Tensor, scale: number): void;
  /**
   * Turns pairs of x[r,h] in place: (2i, 2i + 1) if `adjacent`, else (i, i + cols/2).
   * `turns` is [rows, 2, cols/2]: cosines, then sines.
   */
  rotate(x: Tensor, turns: Tensor, adjacent: boolean): void;
  /**
   * With score = sigmoid(logits), writes the ids of the `ids.cols` (≤ 64) largest of score + bias, best first and the
   * lower id on a tie, and shares = score / (Σ chosen score + 1e-20) · scaling. `logits` is [rows, 1, experts ≤ 4096].
   * The ids are distinct and in range even when the logits are NaN.
   */
  route(ids: Tensor, shares: Tensor, logits: Tensor, bias: Tensor, scaling: number): void;
  /**
   * For each output of each job: out[row, choice] = w2 · situ(w1 · x[row], w3 · x[row]), on MXFP4 weights as stored.
   * `x` is [rows, 1, latent]; `latent` and `inner` are multiples of 32. Other outputs are left alone.
   */
  experts(out: Tensor, x: Tensor, jobs: readonly ExpertJob[], inner: number, gateCap: number, upCap: number): void;
  /** out[r,0] = Σ_h shares[r,0,h] · outputs[r,h], added in the order of h. */
  combine(out: Tensor, outputs: Tensor, shares: Tensor): void;
  /**
   * out[r,0] = (c, x[r,0,c]) for the first column c, as a float, that has the row's largest value. NaN counts as
   * −Infinity. `x` is [rows, 1, cols ≤ 2²⁴]. If `out` has a third column, it gets Σ exp(x[r,0] − x[r,0,c]), the sum
   * under the softmax, which is NaN if any value is.
   */
  argmax(out: Tensor, x: Tensor): void;

  /**
   * Sets `flag` [1, 1, 1] to 1 if a block's CRC32C is not the one given; a
   * checksum of 0 skips its block. There are 1 to 64 blocks in a row, which start at multiples of 16 bytes.
   */
  checkBlocks(
    stream: Stream,
    flag: Tensor,
    buffer: BufferHandle,
    offset: number,
    blockBytes: number,
    checksums: Uint32Array,
  ): void;
  /** As `checkBlocks`, for 1 to 64 `spans`: pairs of an offset in `buffer` and a length, all multiples of 16 bytes. */
  checkSpans(stream: Stream, flag: Tensor, buffer: BufferHandle, spans: Uint32Array, checksums: Uint32Array): void;
  /** `checkSpans` for each job. */
  checkEach(stream: Stream, flag: Tensor, jobs: readonly CheckJob[]): void;
  /**
   * Unpacks span i of `source`, a block from model/packing/blocks.ts, to `targetOffset + i × blockBytes`. A span of
   * `blockBytes` is raw, and is copied. A damaged or foreign span sets `flag` to 1, and its block then holds anything.
   */
  unpackBlocks(
    stream: Stream,
    flag: Tensor,
    target: BufferHandle,
    targetOffset: number,
    source: BufferHandle,
    spans: Uint32Array,
    blockBytes: number,
  ): void;
  /**
   * `unpackBlocks` for each job, in no order: no target overlaps another job's bytes. One expert's streams leave most of
   * a GPU idle, so several take little longer than one.
   */
  unpackEach(stream: Stream, flag: Tensor, jobs: readonly UnpackJob[], blockBytes: number): void;
}

export interface BackendOptions {
  /** CPU only; 0 takes every core. */
  readonly threads: number;
  /** Which GPU. */
  readonly ordinal: number;
  /** One of `instructionSets()`; empty takes the best. */
  readonly instructionSet: string;
  /** CUDA only: the most wrapped memory to pin in the whole process. Absent or 0 pins all that the system allows. */
  readonly pinLimitBytes?: number;
}

/** What build/cpu.node, cuda.node and metal.node export. */
export interface BackendAddon {
  /** Throws one line that names the cause when there is no usable device. */
  readonly Backend: new (options: BackendOptions) => Backend;
  /** The kernel sets of the addon that this machine can run, best first. Empty if the addon has only one. */
  instructionSets(): string[];
  /** By ordinal. Only CUDA lists any. */
  gpus(): ListedGpu[];
}
