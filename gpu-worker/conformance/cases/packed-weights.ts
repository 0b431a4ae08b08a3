// Products with packed weights, which must have the very bits of the BF16 product.
import { normalBf16 } from '../../../model/packing/synthetic.js';
import { packWeights } from '../../../model/packing/weights.js';
import { ElementType, type Tensor } from '../../backend/backend.js';
import { matrix, packedMatrix, perHeadWeights, sliceCols, sliceRows } from '../../backend/tensor.js';
import { expectThat, given, needing, type Case, type CaseRun } from '../case-run.js';
import type { Level } from '../levels.js';

type Size = readonly [outputs: number, cols: number];

/** Normal weights, whose scale changes along the matrix. Some groups have dozens of patches, and one is all zeros. */
function unevenWeights(run: CaseRun, count: number): Uint16Array {
  const pattern = normalBf16(Math.min(count, 500_009), 0.02, run.random.below(1000));
  const values = new Uint16Array(count);
  for (let i = 0; i < count; i++) values[i] = pattern[i % pattern.length] + (((i >> 9) % 3) << 7);
  for (let burst = 0; burst < count / 4096; burst++) {
    const start = run.random.below(count);
    for (let left = run.random.below(40); left > 0; left--) {
      values[(start + run.random.below(256)) % count] = run.random.below(0x4400) | (left << 15);
    }
  }
  return count >= 4096 ? values.fill(0, 1024, 1280) : values;
}

function pack(values: Uint16Array): Uint8Array {
  const room = new Uint8Array(values.byteLength);
  const bytes = packWeights(new Uint8Array(values.buffer), room);
  expectThat(bytes > 0, 'the weights did not shrink');
  return room.subarray(0, bytes);
}

/** The bytes end with their buffer, so that a memory checker sees a read past them. */
function uploadPacked(run: CaseRun, packed: Uint8Array, [outputs, cols]: Size): Tensor {
  const buffer = run.own(run.backend.allocate(16 + packed.length));
  run.backend.write(buffer, 16, packed);
  return packedMatrix(buffer, 16, packed.length, outputs, cols);
}

function uploadBoth(run: CaseRun, values: Uint16Array, size: Size): [plain: Tensor, packed: Tensor] {
  const buffer = run.own(run.backend.allocate(values.byteLength));
  run.backend.write(buffer, 0, values);
  return [matrix(buffer, 0, ...size, ElementType.bf16), uploadPacked(run, pack(values), size)];
}

function expectSameProducts(run: CaseRun, [plain, packed]: readonly Tensor[], rowCounts: readonly number[]): void {
  for (const rows of rowCounts) {
    const x = run.upload(run.random.grid([rows, plain.heads, plain.cols]), 'padded');
    const before = run.random.grid([rows, plain.heads, plain.rows]);
    const [wanted, got] = [run.upload(before), run.upload(before)];
    run.backend.matmul(wanted, x, plain, null, rows % 2 === 0);
    run.backend.matmul(got, x, packed, null, rows % 2 === 0);
    run.expectExactly(got, run.download(wanted), `${rows} rows, against the BF16 product`);
  }
}

function wholeMatrix(run: CaseRun, size: Size, rowCounts: readonly number[]): void {
  expectSameProducts(run, uploadBoth(run, unevenWeights(run, size[0] * size[1]), size), rowCounts);
}

/** The lower rows of each head's matrix, as latent attention takes its values, and then some columns of those. */
function views(run: CaseRun, cols: number, rowCounts: readonly number[]): void {
  const both = uploadBoth(run, unevenWeights(run, 3 * 30 * cols), [3 * 30, cols]);
  const halves = both.map((weights) => sliceRows(perHeadWeights(weights, 3), 11, 19));
  const narrower = halves.map((half) => sliceCols(half, 16, cols - 48));
  for (const pair of [halves, narrower]) expectSameProducts(run, pair, rowCounts);
}

/** A row for each exponent, from subnormals to NaN, all of whose values have it. Ordinary rows make the matrix shrink. */
function everyExponent(run: CaseRun): void {
  const values = normalBf16(2048 * 256, 1, 1);
  for (let i = 0; i < 256 * 256; i++) values[i] = (values[i] & 0x807f) | ((i >> 8) << 7);
  expectSameProducts(run, uploadBoth(run, values, [2048, 256]), [1]);
}

/** Whatever its index and patches hold, a product ends, and writes only its output. */
function damaged(run: CaseRun, size: Size, rounds: number): void {
  const [outputs, cols] = size;
  const sound = pack(unevenWeights(run, outputs * cols));
  const tail = Math.ceil((outputs * cols) / 256) * 352;
  for (let round = 0; round < rounds; round++) {
    const bytes = round % 4 === 0 ? run.random.bytes(sound.length) : sound.slice();
    for (let i = 0; i < 8; i++) bytes[tail + run.random.below(bytes.length - tail)] = run.random.below(256);
    const rows = round % 3 === 0 ? 9 : 1;
    const [out, x] = [run.blank([rows, 1, outputs]), run.upload(run.random.grid([rows, 1, cols]), 'dense')];
    run.backend.matmul(out, x, uploadPacked(run, bytes, size), null, false);
    run.download(out);
    run.outputs.pop(); // Backends may differ on what damaged weights give.
  }
}

const PRODUCTS: [Level, Size, rowCounts: number[]][] = [
  ['quick', [21, 512], [1, 2, 9]],
  ['quick', [37, 208], [1, 8]],
  ['standard', [1, 256], [1, 70]],
  ['standard', [19, 17 * 256], [1, 3, 8]],
  ['standard', [35, 1040], [1, 4, 5, 6, 7]],
  ['standard', [131, 48], [2, 100]],
  ['full', [1536, 7168], [1, 2, 8, 16, 33, 130]],
  ['full', [12288, 1536], [1, 4, 40]],
  ['full', [130, 33792], [1, 20]],
  ['full', [12288, 128], [1, 70]],
  ['full', [15001, 7168], [1, 33]],
];

const cases: Case[] = [
  ...PRODUCTS.map(([level, size, rowCounts]): Case => [level, size.join('×'), given(wholeMatrix, size, rowCounts)]),
  ['standard', 'views of whole groups', given(views, 512, [1, 10])],
  ['standard', 'views that cut groups', given(views, 144, [2, 11])],
  ['standard', 'every exponent', everyExponent],
  ['standard', 'damaged weights', given(damaged, [17, 512], 4)],
  ['full', 'damaged weights, many times', given(damaged, [40, 1280], 150)],
  ['full', 'damaged weights that cut groups', given(damaged, [40, 1296], 150)],
];

export const packedWeightCases = needing(
  'multipliesPacked',
  cases.map(([level, name, body]) => [level, `matmul packed: ${name}`, body]),
);
