// One forward pass of K3 over any rows, a step at a time. The coordinator calls the steps in order, each on the device
// that has its layer.
import type { K3Config } from '../../../model/types.js';
import { sum } from '../../../support/units.js';
import { Elementwise, type ExpertJob, type Tensor } from '../../backend/backend.js';
import type { Operations } from '../../backend/operations.js';
import { Recorder } from '../../backend/recorder.js';
import type { TokenLogprobs } from '../../sampling/sample.js';
import type { SequenceLogits } from '../../sampling/samplers.js';
import { sliceRows, splitHeads } from '../../backend/tensor.js';
import { overlayEmbeddings } from '../vision/given-embeddings.js';
import { appendEntries, type HiddenStateDrafter, type HiddenStateObserver } from './hidden-state-drafter.js';
import { attentionOf } from './attention.js';
import { scoreSegments, sequenceLogits } from './head.js';
import type { Layer } from './layer.js';
import { ResidualStream } from './residual-stream.js';
import { divideRows, rowsOf, type Chunk, type Segment } from './rows.js';
import type { Stage } from './spine-layout.js';
import type { StatePager } from './state-pager.js';
import type { K3Weights, StageMatrices } from './weights.js';

/** Per row, the chosen experts, best first, and their shares. A dropped segment's rows hold nothing of meaning. */
export interface Routes {
  readonly ids: Int32Array;
  readonly shares: Float32Array;
}

export interface PassSetting {
  readonly ops: Operations;
  readonly config: K3Config;
  readonly weights: K3Weights;
  readonly layerAt: (index: number) => Layer;
  readonly drafter: HiddenStateDrafter | undefined;
  readonly observer: HiddenStateObserver | undefined;
  readonly chunkRows: number;
  /** Present if any sequence of the pass is paged. */
  readonly pager: StatePager | undefined;
}

export class Pass {
  readonly ops: Operations;
  readonly stream: ResidualStream;
  private readonly config: K3Config;
  private chunks: Chunk[];
  private readonly mlpInput: Tensor;
  /** Every row's ids, then every row's shares, so that one download fetches both. */
  private readonly routes: Tensor;
  private readonly latent: Tensor;
  private readonly expertOutputs: Tensor;
  private mlp: StageMatrices | undefined;
  private readonly recorder: Recorder;
  /** Whether a replay has queued the next layer's attention and routing already. */
  private isNextLayerQueued = false;

  constructor(
    private readonly setting: PassSetting,
    private segments: readonly Segment[],
  ) {
    const { ops, config, weights, chunkRows } = setting;
    const rows = sum(segments.map(({ ids }) => ids.length));
    this.ops = ops;
    this.config = config;
    this.recorder = new Recorder(ops);
    this.chunks = divideRows(segments, chunkRows);
    this.stream = new ResidualStream(config, ops.arena, rows);
    this.mlpInput = ops.arena.take(rows, config.hidden);
    this.routes = ops.arena.take(2 * rows, config.moe.perToken);
    this.latent = ops.arena.take(rows, config.moe.latent);
    this.expertOutputs = splitHeads(ops.arena.take(rows, config.moe.perToken * config.moe.latent), config.moe.perToken);
    if (weights.share.isFirst) this.embed();
  }

  /** No later step works on that sequence's rows. */
  drop(sequence: number): void {
    this.segments = this.segments.filter((segment) => segment.sequence !== sequence);
    this.chunks = divideRows(this.segments, this.setting.chunkRows);
  }

  async runDenseLayer(index: number): Promise<void> {
    this.attend(index, await this.setting.weights.acquire(index, 'attention'));
    const weight = await this.setting.weights.acquire(index, 'mlp');
    this.eachChunk((chunk) => this.addMlp(chunk, weight, 'mlp'));
    this.showHiddenStates(index);
  }

  async attendAndRoute(index: number): Promise<void> {
    if (this.isNextLayerQueued) return;
    this.attend(index, await this.setting.weights.acquire(index, 'attention'));
    this.route(index);
  }

  downloadRoutes(): Routes {
    const values = this.ops.download(this.routes);
    return { ids: new Int32Array(values.buffer, 0, values.length / 2), shares: values.subarray(values.length / 2) };
  }

  /** Runs the latent projection and the shared experts, which need no routed expert, while those are being read. */
  async prepareExperts(index: number): Promise<void> {
    const weight = (this.mlp = await this.setting.weights.acquire(index, 'mlp'));
    this.eachChunk((chunk) => {
      const x = rowsOf(this.mlpInput, chunk);
      this.ops.projectInto(rowsOf(this.latent, chunk), x, weight('block_sparse_moe.routed_expert_down_proj'));
      this.addMlp(chunk, weight, 'block_sparse_moe.shared_experts');
    });
  }

  /** The look-ahead: the experts that layer `index` would choose for the first chunk, given the hidden state so far. */
  guessRoutes(index: number): Int32Array {
    const { ops, config } = this;
    const chunk = this.chunks[0];
    return ops.arena.scoped(() => {
      const x = this.stageInput(ops.arena.take(chunk.rows, config.hidden), chunk, index, 'mlp');
      const ids = ops.arena.take(chunk.rows, config.moe.perToken);
      this.routeRows(index, x, ids, ops.arena.take(chunk.rows, config.moe.perToken));
      return new Int32Array(ops.download(ids).buffer);
    });
  }

  applyExperts(jobs: readonly ExpertJob[]): void {
    const { moe, situ } = this.config;
    this.ops.backend.experts(this.expertOutputs, this.latent, jobs, moe.inner, situ.gateCap, situ.upCap);
    this.setting.pager?.advance(sum(jobs.map(({ outputs }) => outputs.length)) / (this.latent.rows * moe.perToken));
  }

  /**
   * Records the calls from layer `index`'s last expert to the next layer's routes; backend/recorder.ts says why. Saving or
   * paging a state and streaming weights cannot be recorded, so a layer that does so runs as usual.
   */
  recordWhatFollows(index: number): void {
    if (this.recorder.hasRecording || this.segments.some(({ snapshots }) => snapshots.length > 0)) return;
    const weight = this.setting.weights.resident(index + 1, 'attention');
    if (!weight || this.setting.pager) return;
    this.recorder.record(() => {
      this.sumExperts(index);
      this.attend(index + 1, weight);
      this.route(index + 1);
    });
  }

  finishExperts(index: number): void {
    this.isNextLayerQueued = this.recorder.replay();
    if (!this.isNextLayerQueued) this.sumExperts(index);
  }

  /** For each sequence that is being scored, the score of each of its rows. Call it after the last layer. */
  score(): Map<number, TokenLogprobs[]> {
    return scoreSegments(this.setting, this.stream, this.segments);
  }

  /** Ends the pass on the first device, and returns the logits of each sequence that stayed in it. */
  finish(): SequenceLogits[] {
    const { drafter } = this.setting;
    if (drafter) this.eachChunk((chunk) => appendEntries(this.ops, drafter, this.stream.features, chunk));
    const logits = sequenceLogits(this.setting, this.stream, this.segments);
    this.keepStates();
    return logits;
  }

  /** Saves this device's caches in the snapshots, and advances the sequences. Call it after the device's last layer. */
  keepStates(): void {
    for (const { ids, isLast, isSpeculative, snapshots, state, start } of this.segments) {
      if (isLast) for (const snapshot of snapshots) state.saveCaches(snapshot);
      if (!isSpeculative) [state.length, state.lag] = [start + ids.length, 0];
    }
  }

  private embed(): void {
    const { ops, config, stream } = this;
    const ids = this.segments.flatMap((segment) => segment.ids);
    this.eachChunk((chunk) => {
      const embeddings = this.setting.weights.embed(ids.slice(chunk.firstRow, chunk.firstRow + chunk.rows));
      overlayEmbeddings(embeddings, chunk.runs, config.hidden);
      ops.backend.copy(stream.running(chunk), ops.upload(embeddings, chunk.rows));
      if (this.setting.drafter) ops.backend.fill(rowsOf(stream.features, chunk), 0);
    });
  }

  private attend(index: number, weight: StageMatrices): void {
    const { pager, layerAt } = this.setting;
    const work = (): void => this.attendInChunks(index, weight);
    if (pager && this.config.attention[index] === 'kda') pager.visit(layerAt(index).stateIndex, work);
    else work();
  }

  private attendInChunks(index: number, weight: StageMatrices): void {
    const { ops, config } = this;
    const layer = this.setting.layerAt(index);
    const attention = attentionOf(config, index);
    this.stream.moveTo(index + 1);
    this.eachChunk((chunk) => {
      const x = this.stageInput(ops.arena.take(chunk.rows, config.hidden), chunk, index, 'attention');
      if (index % config.blockSize === 0) ops.backend.fill(this.stream.running(chunk), 0);
      const heads = attention(layer, weight, x, chunk.runs);
      ops.gate(Elementwise.sigmoidGate, ops.project(x, weight('self_attn.g_proj')), heads);
      ops.addProjection(this.stream.running(chunk), heads, weight('self_attn.o_proj'));
      this.stageInput(rowsOf(this.mlpInput, chunk), chunk, index, 'mlp');
    });
  }

  private route(index: number): void {
    const rows = this.mlpInput.rows;
    const [ids, shares] = [sliceRows(this.routes, 0, rows), sliceRows(this.routes, rows, rows)];
    this.eachChunk((chunk) =>
      this.routeRows(index, rowsOf(this.mlpInput, chunk), rowsOf(ids, chunk), rowsOf(shares, chunk)),
    );
  }

  /** Sums the experts' outputs in route order, whatever order they were computed in. */
  private sumExperts(index: number): void {
    const { ops, config, mlp } = this;
    if (!mlp) throw new Error('the experts were not prepared');
    const norm = this.setting.layerAt(index).core.vector('block_sparse_moe.routed_expert_norm.weight');
    const shares = sliceRows(this.routes, this.latent.rows, this.latent.rows);
    this.eachChunk((chunk) => {
      const mixed = rowsOf(this.latent, chunk);
      ops.backend.combine(mixed, rowsOf(this.expertOutputs, chunk), rowsOf(shares, chunk));
      ops.normalize(mixed, norm, config.normEpsilon);
      ops.addProjection(this.stream.running(chunk), mixed, mlp('block_sparse_moe.routed_expert_up_proj'));
    });
    this.showHiddenStates(index);
  }

  private eachChunk(work: (chunk: Chunk) => void): void {
    for (const chunk of this.chunks) this.ops.arena.scoped(() => work(chunk));
  }

  private stageInput(out: Tensor, chunk: Chunk, index: number, stage: Stage): Tensor {
    const { core } = this.setting.layerAt(index);
    const { normEpsilon } = this.config;
    const sources = this.stream.sources(chunk, stage === 'attention' ? index : undefined);
    this.ops.backend.depthMix(out, sources, core.mixQuery[stage], normEpsilon);
    const norm = stage === 'attention' ? 'input_layernorm.weight' : 'post_attention_layernorm.weight';
    return this.ops.normalize(out, core.vector(norm), normEpsilon);
  }

  private addMlp(chunk: Chunk, weight: StageMatrices, name: string): void {
    const { ops } = this;
    const x = rowsOf(this.mlpInput, chunk);
    const [gate, up] = [ops.project(x, weight(`${name}.gate_proj`)), ops.project(x, weight(`${name}.up_proj`))];
    ops.addProjection(
      this.stream.running(chunk),
      ops.gate(Elementwise.situ, gate, up, this.config.situ),
      weight(`${name}.down_proj`),
    );
  }

  private routeRows(index: number, x: Tensor, ids: Tensor, shares: Tensor): void {
    const { router, vector } = this.setting.layerAt(index).core;
    if (!router) throw new Error(`layer ${index} has no router`);
    const bias = vector('block_sparse_moe.gate.e_score_correction_bias');
    this.ops.backend.route(ids, shares, this.ops.project(x, router), bias, this.config.moe.scaling);
  }

  private showHiddenStates(index: number): void {
    const { ops, stream } = this;
    const { observer } = this.setting;
    if (observer)
      this.eachChunk((chunk) => observer.observe(ops, index, stream.running(chunk), rowsOf(stream.features, chunk)));
  }
}
