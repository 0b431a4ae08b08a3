// K3's head: the last depth mix, the final norm, and the projection to logits.
import type { K3Config } from '../../../model/types.js';
import { sum } from '../../../support/units.js';
import { TENSOR_ALIGNMENT } from '../../backend/arena.js';
import type { Tensor } from '../../backend/backend.js';
import type { Operations } from '../../backend/operations.js';
import { sliceRows } from '../../backend/tensor.js';
import type { TokenLogprobs } from '../../sampling/sample.js';
import { SCORE_FLOATS, scoreRows } from '../../sampling/score.js';
import type { SequenceLogits } from '../../sampling/samplers.js';
import type { ResidualStream } from './residual-stream.js';
import type { ScoringOrder, Segment } from './rows.js';
import type { K3Weights } from './weights.js';

interface HeadSetting {
  readonly ops: Operations;
  readonly config: K3Config;
  readonly weights: K3Weights;
}

/** The logits for the rows of each of `sources` in turn. A source is [rows, entries, hidden], as the depth mix takes it. */
function headLogits({ ops, config, weights }: HeadSetting, sources: readonly Tensor[]): Tensor {
  const { mixQuery, norm, head } = weights.output;
  const x = ops.arena.take(sum(sources.map(({ rows }) => rows)), config.hidden);
  let row = 0;
  for (const source of sources) {
    ops.backend.depthMix(sliceRows(x, row, source.rows), source, mixQuery, config.normEpsilon);
    row += source.rows;
  }
  return ops.project(ops.normalize(x, norm, config.normEpsilon), head);
}

/** Scores every row of `source`, as many at a time as the arena has room for. A row's logits take 655 kB with K3. */
function scoreRowsInTurn(setting: HeadSetting, source: Tensor, { targets, top }: ScoringOrder): TokenLogprobs[] {
  const { ops, config } = setting;
  const rowBytes = 4 * (config.hidden + config.vocabulary + SCORE_FLOATS);
  const most = Math.max(1, Math.floor((ops.arena.freeBytes - 4 * TENSOR_ALIGNMENT) / rowBytes));
  const scores: TokenLogprobs[][] = [];
  for (let row = 0; row < source.rows; row += most) {
    const some = sliceRows(source, row, Math.min(most, source.rows - row));
    scores.push(
      ops.arena.scoped(() => scoreRows(ops, headLogits(setting, [some]), targets.slice(row, row + most), top)),
    );
  }
  return scores.flat();
}

/** For each sequence that is being scored, the score of each of its rows. */
export function scoreSegments(
  setting: HeadSetting,
  stream: ResidualStream,
  segments: readonly Segment[],
): Map<number, TokenLogprobs[]> {
  const scores = new Map<number, TokenLogprobs[]>();
  for (const { sequence, scoring, firstRow } of segments) {
    // A sequence's documents lie side by side, so its first segment stands for them all.
    if (!scoring || scores.has(sequence)) continue;
    scores.set(sequence, scoreRowsInTurn(setting, stream.sources({ firstRow, rows: scoring.targets.length }), scoring));
  }
  return scores;
}

/** For each sequence, the logits of the row before its drafts, and of each draft. */
export function sequenceLogits(
  setting: HeadSetting,
  stream: ResidualStream,
  segments: readonly Segment[],
): SequenceLogits[] {
  const last = segments.filter(({ isLast }) => isLast);
  const sources = last.map(({ firstRow, ids, drafts }) =>
    stream.sources({ firstRow: firstRow + ids.length - drafts - 1, rows: drafts + 1 }),
  );
  const logits = setting.ops.download(headLogits(setting, sources));
  let end = 0;
  return last.map(({ sequence, ids, drafts, start }) => ({
    sequence,
    position: start + ids.length - drafts,
    drafts: ids.slice(ids.length - drafts),
    rows: Array.from({ length: drafts + 1 }, () => logits.subarray(end, (end += setting.config.vocabulary))),
  }));
}
