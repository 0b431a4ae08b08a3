// Kimi Delta Attention. Its recurrent state cannot be rewound, so speculative rows run on a copy of it. A journal keeps
// their inputs, and the accepted rows are replayed from there.
import type { Tensor } from '../../backend/backend.js';
import { matrix, sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import type { Layer } from './layer.js';
import type { Run } from './rows.js';
import type { Replay } from './state-pager.js';
import { kdaInputFloats } from './state-shape.js';
import { CONV_TAPS, type StageMatrices } from './weights.js';

const CONVOLVED = ['self_attn.q_proj', 'self_attn.k_proj', 'self_attn.v_proj'];

/** Rows of one sequence, and its recurrent state and convolution history. */
interface Stretch {
  readonly row: number;
  readonly rows: number;
  readonly memory: Tensor;
}

/**
 * Advances each stretch's memory over its rows of `inputs`, which hold q, k, v, forget and beta side by side. All the
 * stretches share one convolution and one scan, so no two may have the same memory.
 */
function recur({ ops, config, core }: Layer, out: Tensor, inputs: Tensor, stretches: readonly Stretch[]): void {
  const { heads, headSize, convWidth, gateLowerBound } = config.kda;
  const width = heads * headSize;
  const histories = stretches.map(({ row, rows, memory: { buffer, offset } }) => ({
    row,
    rows,
    state: matrix(buffer, offset + 4 * width * headSize, convWidth - 1, 3 * width),
  }));
  const states = stretches.map(({ row, rows, memory: { buffer, offset } }) => ({
    row,
    rows,
    state: splitHeads(matrix(buffer, offset, heads, headSize * headSize), headSize),
  }));
  ops.arena.scoped(() => {
    const convolved = ops.arena.take(inputs.rows, 3 * width);
    const { buffer, offset } = core.vector(CONV_TAPS);
    const taps = matrix(buffer, offset, 3 * width, convWidth);
    ops.backend.shortConvRuns(convolved, sliceCols(inputs, 0, 3 * width), taps, histories);
    ops.backend.deltaScanRuns(
      splitHeads(out, heads),
      splitHeads(sliceCols(convolved, 0, width), heads),
      splitHeads(sliceCols(convolved, width, width), heads),
      splitHeads(sliceCols(convolved, 2 * width, width), heads),
      splitHeads(sliceCols(inputs, 3 * width, width), heads),
      splitHeads(sliceCols(inputs, 4 * width, heads), heads),
      splitHeads(core.vector('self_attn.dt_bias'), heads),
      splitHeads(sliceCols(core.vector('self_attn.A_log'), 0, heads), heads),
      states,
      gateLowerBound,
    );
  });
}

/** Speculative rows run on a copy of the state, and there is room for only one such copy at a time. */
function recurSpeculatively(layer: Layer, out: Tensor, inputs: Tensor, { segment, row, rows }: Run): void {
  const { ops, stateIndex } = layer;
  const [memory, own] = [segment.state.kdaMemory(stateIndex), sliceRows(inputs, row, rows)];
  ops.arena.scoped(() => {
    const copy = ops.arena.take(1, memory.cols);
    ops.backend.copy(copy, memory);
    ops.backend.copy(segment.state.journalOf(stateIndex, rows), own);
    recur(layer, sliceRows(out, row, rows), own, [{ row: 0, rows, memory: copy }]);
  });
}

/** Gathers the runs of different sequences into one launch. It ends where a state is saved, or is needed again. */
function recurOverRuns(layer: Layer, out: Tensor, inputs: Tensor, runs: readonly Run[]): void {
  const { ops, stateIndex } = layer;
  const gathered: Stretch[] = [];
  for (const [at, run] of runs.entries()) {
    const { segment, row, rows, position, snapshot } = run;
    if (segment.isSpeculative) {
      recurSpeculatively(layer, out, inputs, run);
      continue;
    }
    const memory = segment.state.kdaMemory(stateIndex);
    if (segment.scoring && position === 0) ops.backend.fill(memory, 0); // Another document may have used it.
    gathered.push({ row, rows, memory });
    if (snapshot || runs.at(at + 1)?.segment.state === segment.state) recur(layer, out, inputs, gathered.splice(0));
    if (snapshot) segment.state.saveKda(stateIndex, snapshot);
  }
  if (gathered.length > 0) recur(layer, out, inputs, gathered);
}

/** Returns the heads' outputs, before their gate. */
export function deltaAttention(layer: Layer, weight: StageMatrices, x: Tensor, runs: readonly Run[]): Tensor {
  const { ops, config, core } = layer;
  const { heads, headSize } = config.kda;
  const width = heads * headSize;
  const inputs = ops.arena.take(x.rows, kdaInputFloats(config));
  for (const [index, name] of CONVOLVED.entries()) {
    ops.projectInto(sliceCols(inputs, index * width, width), x, weight(name));
  }
  const forgetCode = ops.project(x, weight('self_attn.f_a_proj'));
  ops.projectInto(sliceCols(inputs, 3 * width, width), forgetCode, weight('self_attn.f_b_proj'));
  ops.projectInto(sliceCols(inputs, 4 * width, heads), x, weight('self_attn.b_proj'));

  const out = ops.arena.take(x.rows, width);
  recurOverRuns(layer, out, inputs, runs);
  ops.normalize(splitHeads(out, heads), core.vector('self_attn.o_norm.weight'), config.normEpsilon);
  return out;
}

/** Advances the recurrent state `memory` over rows of a journal. */
export function replayJournal(layer: Layer, memory: Tensor, inputs: Tensor): void {
  const { ops, config } = layer;
  ops.arena.scoped(() => {
    const unused = ops.arena.take(inputs.rows, config.kda.heads * config.kda.headSize);
    recur(layer, unused, inputs, [{ row: 0, rows: inputs.rows, memory }]);
  });
}

/** How a pager replays journals, given the KDA layers in order. */
export const journalReplayer =
  (layers: readonly Layer[]): Replay =>
  (kdaIndex, memory, inputs) =>
    replayJournal(layers[kdaIndex], memory, inputs);
