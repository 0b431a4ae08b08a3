// Cases that cross the boundaries at which the Metal backend splits its work. The conformance suite is too small to.
import { expect } from '@jest/globals';
import { Stream } from '../../../gpu-worker/backend/backend.js';
import { GATE_CAP, UP_CAP } from '../../../gpu-worker/conformance/formulas.js';
import { Grid } from '../../../gpu-worker/conformance/grid.js';
import { Mxfp4Expert } from '../../../gpu-worker/conformance/mxfp4-expert.js';
import { matrix, packedMatrix, sliceRows, splitHeads } from '../../../gpu-worker/backend/tensor.js';
import { normalBf16 } from '../../../model/packing/synthetic.js';
import { packWeights } from '../../../model/packing/weights.js';

function writesWaitTheirTurn({ backend, random }) {
  const sizes = [...Array(40).fill(150_001), 5_000_001, 3];
  const total = sizes.reduce((a, b) => a + b);
  const [source, got] = [Buffer.from(random.bytes(total)), Buffer.alloc(total)];
  const [reused, results] = [backend.allocate(Math.max(...sizes)), backend.allocate(total)];
  let done = 0;
  for (const size of sizes) {
    backend.write(reused, 0, source.subarray(done, done + size));
    backend.copyBytes(Stream.compute, results, done, reused, 0, size);
    done += size;
  }
  backend.read(results, 0, got);
  expect(got.equals(source)).toBe(true);
}

function expertsInSeveralRounds(run) {
  const rows = 600;
  const [expert, x] = [new Mxfp4Expert(run, 32, 32), run.random.grid([rows, 1, 32])];
  const out = run.blank([rows, 1, 32]);
  const job = { pieces: expert.scatter(9), outputs: Int32Array.from({ length: rows }, (_, output) => output) };
  run.backend.experts(out, run.upload(x), [job], 32, GATE_CAP, UP_CAP);
  run.expectClose(
    out,
    Grid.ofLines([rows, 1, 32], (row) => expert.apply(x.line(row))),
    1e-4,
  );
}

function attentionInSeveralBatches({ backend, random }) {
  const [rows, heads] = [3, 5500];
  const blank = (count, cols) => matrix(backend.allocate(count * cols * 4), 0, count, cols);
  const filled = (count, cols) => {
    const tensor = blank(count, cols);
    backend.write(tensor.buffer, 0, new Float32Array(random.grid([count, 1, cols]).values));
    return tensor;
  };
  const [q, keys, values] = [splitHeads(filled(rows, heads * 16), heads), filled(5, 16), filled(5, 512)];
  const [all, last] = [rows, 1].map((count) => splitHeads(blank(count, heads * 512), heads));
  backend.attend(all, q, keys, values, 0.25, true);
  backend.attend(last, sliceRows(q, rows - 1, 1), keys, values, 0.25, true);
  const [got, wanted] = [Buffer.alloc(heads * 2048), Buffer.alloc(heads * 2048)];
  backend.read(all.buffer, sliceRows(all, rows - 1, 1).offset, got);
  backend.read(last.buffer, last.offset, wanted);
  expect(wanted.readFloatLE(0)).not.toBeNaN();
  expect(got.equals(wanted)).toBe(true);
}

function scanInSeveralLaunches(run) {
  const [rows, shape] = [1030, [1030, 1, 32]];
  const inputs = [shape, shape, shape, shape, [rows, 1, 1]].map((size) => run.upload(run.random.grid(size)));
  const [bias, rate] = [32, 1].map((cols) => run.upload(run.random.grid([1, 1, cols])));
  const scanBy = (step) => {
    const [out, state] = [run.blank(shape), run.upload(new Grid([1, 32, 32]), 'dense')];
    for (let first = 0; first < rows; first += step) {
      const slices = [out, ...inputs].map((tensor) => sliceRows(tensor, first, step));
      run.backend.deltaScan(...slices, bias, rate, state, -5);
    }
    return out;
  };
  const wanted = run.download(scanBy(rows / 2));
  expect(wanted.values.every(Number.isFinite)).toBe(true);
  run.expectExactly(scanBy(rows), wanted);
}

/** The matrix's rows overlap, so that it is larger than a panel and still quick to pack. */
function packedInSeveralPanels(run) {
  const [rows, outputs, cols] = [65, 4100, 4096];
  const values = normalBf16(64 * cols, 0.02, 1);
  const room = new Uint8Array(values.byteLength);
  const bytes = packWeights(new Uint8Array(values.buffer), room);
  const buffer = run.own(run.backend.allocate(bytes));
  run.backend.write(buffer, 0, room.subarray(0, bytes));
  const weights = { ...packedMatrix(buffer, 0, bytes, 64, cols), rows: outputs, rowStride: 48 };
  const x = run.upload(run.random.grid([rows, 1, cols]));
  const [all, last] = [run.blank([rows, 1, outputs]), run.blank([1, 1, outputs])];
  run.backend.matmul(all, x, weights, null, false);
  run.backend.matmul(last, sliceRows(x, rows - 1, 1), weights, null, false);
  const wanted = run.download(all);
  expect(wanted.values.every(Number.isFinite)).toBe(true);
  run.expectExactly(last, wanted.sliceRows(rows - 1, 1));
}

export const batchingCases = {
  'scan more rows than one launch holds': scanInSeveralLaunches,
  'multiply a packed matrix that is larger than one panel': packedInSeveralPanels,
  'keep each write behind the work that reads the old bytes': writesWaitTheirTurn,
  'compute more expert outputs than one round holds': expertsInSeveralRounds,
  'attend over more rows than one batch holds': attentionInSeveralBatches,
};
