// Kimi Delta Attention. Its recurrent state cannot be rewound, so speculative rows run on a copy of it. A journal keeps
// their inputs, and the accepted rows are replayed from there.
import type { Tensor } from '../../backend/backend.js';
import { matrix, sliceCols, sliceRows, splitHeads } from '../../backend/tensor.js';
import type { Layer } from './layer.js';
import type { Run } from './rows.js';
import { kdaInputFloats } from './state-shape.js';
import { CONV_TAPS, type StageMatrices } from './weights.js';

const CONVOLVED = ['self_attn.q_proj', 'self_attn.k_proj', 'self_attn.v_proj'];

/** Advances the recurrent state `memory` over `inputs`, whose rows hold q, k, v, forget and beta side by side. */
function recur({ ops, config, core }: Layer, out: Tensor, inputs: Tensor, memory: Tensor): void {
  const { heads, headSize, convWidth, gateLowerBound } = config.kda;
  const width = heads * headSize;
  ops.arena.scoped(() => {
    const convolved = ops.arena.take(inputs.rows, 3 * width);
    const taps = core.vector(CONV_TAPS);
    ops.backend.shortConv(
      convolved,
      sliceCols(inputs, 0, 3 * width),
      matrix(taps.buffer, taps.offset, 3 * width, convWidth),
      matrix(memory.buffer, memory.offset + 4 * width * headSize, convWidth - 1, 3 * width),
    );
    ops.backend.deltaScan(
      splitHeads(out, heads),
      splitHeads(sliceCols(convolved, 0, width), heads),
      splitHeads(sliceCols(convolved, width, width), heads),
      splitHeads(sliceCols(convolved, 2 * width, width), heads),
      splitHeads(sliceCols(inputs, 3 * width, width), heads),
      splitHeads(sliceCols(inputs, 4 * width, heads), heads),
      splitHeads(core.vector('self_attn.dt_bias'), heads),
      splitHeads(sliceCols(core.vector('self_attn.A_log'), 0, heads), heads),
      splitHeads(matrix(memory.buffer, memory.offset, heads, headSize * headSize), headSize),
      gateLowerBound,
    );
  });
}

function recurOverRun(layer: Layer, out: Tensor, inputs: Tensor, { segment, position, snapshot }: Run): void {
  const { ops, stateIndex } = layer;
  const memory = segment.state.kdaMemory(stateIndex);
  if (segment.scoring && position === 0) ops.backend.fill(memory, 0); // Another document may have used it.
  if (!segment.isSpeculative) {
    recur(layer, out, inputs, memory);
    if (snapshot) segment.state.saveKda(stateIndex, snapshot);
    return;
  }
  ops.arena.scoped(() => {
    const copy = ops.arena.take(1, memory.cols);
    ops.backend.copy(copy, memory);
    ops.backend.copy(segment.state.journalOf(stateIndex, inputs.rows), inputs);
    recur(layer, out, inputs, copy);
  });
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
  for (const run of runs)
    recurOverRun(layer, sliceRows(out, run.row, run.rows), sliceRows(inputs, run.row, run.rows), run);
  ops.normalize(splitHeads(out, heads), core.vector('self_attn.o_norm.weight'), config.normEpsilon);
  return out;
}

/** Advances the recurrent state `memory` over rows of a journal. */
export function replayJournal(layer: Layer, memory: Tensor, inputs: Tensor): void {
  const { ops, config } = layer;
  ops.arena.scoped(() => {
    const unused = ops.arena.take(inputs.rows, config.kda.heads * config.kda.headSize);
    recur(layer, unused, inputs, memory);
  });
}
