// Kimi Delta Attention. Its recurrent state cannot be rewound, so speculative rows read it and leave it as it was. A
// journal keeps their inputs, and the accepted rows are replayed from there; or there is none, and they run again in the
// next pass.
import { TENSOR_ALIGNMENT } from '../../backend/arena.js';
import type { Copy, Tensor } from '../../backend/backend.js';
import { matrix, sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import { roundsOf } from './attention-rounds.js';
import { CONV_TAPS } from './core-weights.js';
import type { Layer } from './layer.js';
import type { Run } from './rows.js';
import type { Journal, Replay } from './state-pager.js';
import { kdaInputFloats } from './state-shape.js';
import type { StageMatrices } from './weights.js';

const CONVOLVED = ['self_attn.q_proj', 'self_attn.k_proj', 'self_attn.v_proj'];

/** Rows of one sequence, and its recurrent state and convolution history. */
interface Stretch {
  readonly row: number;
  readonly rows: number;
  readonly memory: Tensor;
  readonly readOnly: boolean;
}

/**
 * Advances each stretch's memory over its rows of `inputs`, which hold q, k, v, forget and beta side by side. All the
 * stretches share one convolution and one scan, so no two may have the same memory.
 */
function recur({ ops, config, core }: Layer, out: Tensor, inputs: Tensor, stretches: readonly Stretch[]): void {
  const { heads, headSize, convWidth, gateLowerBound } = config.kda;
  const width = heads * headSize;
  const histories = stretches.map(({ row, rows, readOnly, memory: { buffer, offset } }) => ({
    row,
    rows,
    readOnly,
    state: matrix(buffer, offset + 4 * width * headSize, convWidth - 1, 3 * width),
  }));
  const states = stretches.map(({ row, rows, readOnly, memory: { buffer, offset } }) => ({
    row,
    rows,
    readOnly,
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

/** No two of the runs are of one sequence. */
function recurOverRound(layer: Layer, out: Tensor, inputs: Tensor, runs: readonly Run[]): void {
  const { ops, stateIndex } = layer;
  const journals: Copy[] = [];
  const stretches = runs.map(({ segment: { state, isSpeculative, scoring }, row, rows, position }): Stretch => {
    const memory = state.kdaMemory(stateIndex);
    if (scoring && position === 0) ops.backend.fill(memory, 0); // Another document may have used it.
    if (state.isJournaled) journals.push({ out: state.journalOf(stateIndex, rows), x: sliceRows(inputs, row, rows) });
    return { row, rows, memory, readOnly: isSpeculative };
  });
  if (journals.length > 0) ops.backend.copyEach(journals);
  recur(layer, out, inputs, stretches);
  for (const { segment, snapshot } of runs) if (snapshot) segment.state.saveKda(stateIndex, snapshot);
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
  for (const round of roundsOf(runs)) recurOverRound(layer, out, inputs, round);
  ops.normalize(splitHeads(out, heads), core.vector('self_attn.o_norm.weight'), config.normEpsilon);
  return out;
}

/** The journals lie apart, so several are first copied into one tensor of `rows` rows. */
function replayTogether(layer: Layer, journals: readonly Journal[], rows: number): void {
  const { ops, config } = layer;
  ops.arena.scoped(() => {
    const isAlone = journals.length === 1;
    const all = isAlone ? journals[0].inputs : ops.arena.take(rows, kdaInputFloats(config));
    let end = 0;
    const stretches = journals.map(({ memory, inputs }) => {
      end += inputs.rows;
      return { row: end - inputs.rows, rows: inputs.rows, memory, readOnly: false };
    });
    if (!isAlone) {
      ops.backend.copyEach(
        stretches.map((each, at) => ({ out: sliceRows(all, each.row, each.rows), x: journals[at].inputs })),
      );
    }
    const unused = ops.arena.take(rows, config.kda.heads * config.kda.headSize);
    recur(layer, unused, all, stretches);
  });
}

/** Replays as many rows at a time as the arena has room for, which may be fewer than the last pass had. */
function replayJournals(layer: Layer, journals: readonly Journal[]): void {
  const { ops, config } = layer;
  // Three tensors: the inputs, their convolution and the outputs.
  const rowBytes = 4 * (kdaInputFloats(config) + 4 * config.kda.heads * config.kda.headSize);
  const room = Math.max(1, Math.floor((ops.arena.freeBytes - 3 * TENSOR_ALIGNMENT) / rowBytes));
  const batch: Journal[] = [];
  let filled = 0;
  for (const { memory, inputs } of journals) {
    for (let done = 0; done < inputs.rows;) {
      const rows = Math.min(inputs.rows - done, room - filled);
      batch.push({ memory, inputs: sliceRows(inputs, done, rows) });
      done += rows;
      filled = (filled + rows) % room;
      if (filled === 0) replayTogether(layer, batch.splice(0), room);
    }
  }
  if (filled > 0) replayTogether(layer, batch, filled);
}

/** Advances the recurrent state `memory` over rows of a journal. */
export function replayJournal(layer: Layer, memory: Tensor, inputs: Tensor): void {
  replayJournals(layer, [{ memory, inputs }]);
}

/** How a pager replays journals, given the KDA layers in order. */
export const journalReplayer =
  (layers: readonly Layer[]): Replay =>
  (kdaIndex, journals) =>
    replayJournals(layers[kdaIndex], journals);
