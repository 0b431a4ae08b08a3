// K3's vision tower and projector: they turn one picture into the embeddings of its tokens.
import type { VisionCheckpoint } from '../../../model/vision/checkpoint.js';
import type { Picture } from '../../../model/vision/picture.js';
import { blockPrefix, FINAL_NORM, PATCH_EMBEDDING, PROJECTOR } from '../../../model/vision/tensors.js';
import { Arena } from '../../backend/arena.js';
import { Elementwise, type Backend, type Tensor } from '../../backend/backend.js';
import { Operations } from '../../backend/operations.js';
import { matrix, sliceCols, sliceHeads, sliceRows, splitHeads } from '../../backend/tensor.js';
import type { Matrix } from '../../weights/loader.js';
import { PatchInputs } from './inputs.js';
import { arenaBytes, CHUNK_PATCHES, PATCHES_PER_TOKEN, widthsOf } from './layout.js';
import { StageWeights } from './weights.js';

/** It is in no config: Moonshot's code leaves it to PyTorch, whose default this is. */
const NORM_EPSILON = 2 ** -23;

/** The same rows of any tensor that has one for each patch. */
type Chunk = (tensor: Tensor) => Tensor;

class Encoding {
  private readonly x: Tensor;
  private readonly keys: Tensor;
  private readonly values: Tensor;
  private readonly turns: Tensor;

  constructor(
    private readonly ops: Operations,
    private readonly vision: VisionCheckpoint,
    private readonly inputs: PatchInputs,
    private readonly chunkPatches: number,
    private readonly checkCancelled: () => void,
  ) {
    const { hidden, heads } = widthsOf(vision.config);
    this.x = ops.arena.take(inputs.count, hidden);
    this.keys = ops.arena.take(inputs.count, heads);
    this.values = ops.arena.take(inputs.count, heads);
    this.turns = splitHeads(ops.upload(inputs.turns(), inputs.count), 2);
  }

  async embedPatches(weights: StageWeights): Promise<void> {
    const { ops, inputs } = this;
    const [projection, table] = [await weights.matrix(`${PATCH_EMBEDDING}proj`), inputs.readPositionTable()];
    this.eachChunk((chunk, first) => {
      const x = chunk(this.x);
      ops.backend.write(x.buffer, x.offset, inputs.positions(first, x.rows, table));
      ops.addProjection(x, ops.upload(inputs.pixels(first, x.rows), x.rows), projection);
    });
  }

  /** Every patch's key and value come first, since each query attends to them all. */
  async attend(weights: StageWeights, prefix: string): Promise<void> {
    const { ops } = this;
    const { heads, headSize } = this.vision.config;
    const norm = weights.vector(`${prefix}norm0`);
    const qkv = await weights.matrix(`${prefix}wqkv`, { rows: 3 * heads });
    const output = await weights.matrix(`${prefix}wo`, { cols: heads });
    const [toQueries, toKeys, toValues] = [0, 1, 2].map((third): Matrix => ({
      weights: sliceRows(qkv.weights, third * this.keys.cols, this.keys.cols),
      scales: null,
    }));
    const rotate = (x: Tensor, chunk: Chunk): void => ops.backend.rotate(splitHeads(x, heads), chunk(this.turns), true);

    this.eachChunk((chunk) => {
      const input = this.normalized(chunk(this.x), norm);
      rotate(ops.projectInto(chunk(this.keys), input, toKeys), chunk);
      ops.projectInto(chunk(this.values), input, toValues);
    });
    this.eachChunk((chunk) => {
      const queries = ops.project(this.normalized(chunk(this.x), norm), toQueries);
      rotate(queries, chunk);
      const mixed = ops.arena.take(queries.rows, queries.cols);
      // One head at a time, more queries fit a GPU's scratch memory, and share each tile of keys.
      for (let head = 0; head < heads; head++) {
        this.checkCancelled();
        const [out, q, k, v] = [mixed, queries, this.keys, this.values].map((all) =>
          sliceHeads(splitHeads(all, heads), head, 1),
        );
        ops.backend.attend(out, q, k, v, 1 / Math.sqrt(headSize), false);
      }
      ops.addProjection(chunk(this.x), mixed, output);
    });
  }

  async addMlp(weights: StageWeights, prefix: string): Promise<void> {
    const { ops } = this;
    const norm = weights.vector(`${prefix}norm1`);
    const [widen, narrow] = [await weights.matrix(`${prefix}mlp.fc0`), await weights.matrix(`${prefix}mlp.fc1`)];
    this.eachChunk((chunk) => {
      const inner = ops.project(this.normalized(chunk(this.x), norm), widen);
      ops.addProjection(chunk(this.x), ops.gate(Elementwise.geluTanh, inner, inner), narrow);
    });
  }

  /** Merges each token's four patches, and projects them to the language model's width. */
  async project(weights: StageWeights, embeddings: Float32Array): Promise<void> {
    const { ops } = this;
    const { textWidth, projectorEpsilon } = this.vision.config;
    const [finalNorm, postNorm] = [weights.vector(FINAL_NORM), weights.vector(`${PROJECTOR}post_norm`)];
    const mix = await weights.matrix(`${PROJECTOR}proj.0`, { cols: PATCHES_PER_TOKEN });
    const toText = await weights.matrix(`${PROJECTOR}proj.2`);
    this.eachChunk((chunk, first) => {
      const { buffer, offset, rows, cols } = this.normalized(chunk(this.x), finalNorm);
      const inner = ops.project(matrix(buffer, offset, rows / PATCHES_PER_TOKEN, cols * PATCHES_PER_TOKEN), mix);
      const tokens = ops.project(ops.gate(Elementwise.geluErf, inner, inner), toText);
      const values = ops.download(ops.normalize(tokens, postNorm, projectorEpsilon));
      embeddings.set(values, (first / PATCHES_PER_TOKEN) * textWidth);
    });
  }

  /** A normalised copy of `x`, whose padding is zero and has no part in the norm. */
  private normalized(x: Tensor, weight: Tensor): Tensor {
    const { backend, arena } = this.ops;
    const out = arena.take(x.rows, x.cols);
    if (weight.cols < x.cols) backend.fill(out, 0);
    backend.rmsNorm(sliceCols(out, 0, weight.cols), sliceCols(x, 0, weight.cols), weight, NORM_EPSILON);
    return out;
  }

  private eachChunk(work: (chunk: Chunk, first: number) => void): void {
    for (let first = 0; first < this.inputs.count; first += this.chunkPatches) {
      this.checkCancelled();
      const rows = Math.min(this.chunkPatches, this.inputs.count - first);
      this.ops.arena.scoped(() => work((tensor) => sliceRows(tensor, first, rows), first));
    }
  }
}

export class VisionTower {
  /** `chunkPatches` is a multiple of 4, and at most the default. It changes no bit. */
  constructor(
    private readonly backend: Backend,
    private readonly chunkPatches = CHUNK_PATCHES,
  ) {}

  /** One row for each token, in shared memory. Another thread stops the work by setting `cancelled[0]`. */
  async encode(vision: VisionCheckpoint, picture: Picture, cancelled?: Int32Array): Promise<Float32Array> {
    const { backend } = this;
    const { blocks, textWidth } = vision.config;
    const inputs = new PatchInputs(vision, picture);
    const embeddings = new Float32Array(new SharedArrayBuffer((4 * textWidth * inputs.count) / PATCHES_PER_TOKEN));
    const stage = (work: (weights: StageWeights) => Promise<void>): Promise<void> =>
      StageWeights.during(backend, vision, work);
    const arena = new Arena(backend, arenaBytes(vision.config, inputs.count));
    try {
      const encoding = new Encoding(new Operations(backend, arena), vision, inputs, this.chunkPatches, () => {
        if (cancelled && Atomics.load(cancelled, 0) !== 0) throw new Error('encoding the image was cancelled');
      });
      await stage((weights) => encoding.embedPatches(weights));
      for (let block = 0; block < blocks; block++) {
        await stage(async (weights) => {
          await encoding.attend(weights, blockPrefix(block));
          await encoding.addMlp(weights, blockPrefix(block));
        });
      }
      await stage((weights) => encoding.project(weights, embeddings));
      return embeddings;
    } finally {
      arena.free();
    }
  }
}
