// Unpacking and checking the packed blocks of experts, sound and damaged.
import { crc32c } from '../../../drive-workers/blocks.js';
import { foldZeros, packBlock } from '../../../model/packing/blocks.js';
import { normalExpertMatrix } from '../../../model/packing/synthetic.js';
import { Stream, type BufferHandle, type Tensor } from '../../backend/backend.js';
import { matrix } from '../../backend/tensor.js';
import { expectThat, given, needing, type Case, type CaseRun } from '../case-run.js';

const { compute, transfer } = Stream;
const GUARD_BYTES = 48;

interface Block {
  readonly raw: Uint8Array;
  readonly stored: Uint8Array;
}

/** In turn: weights, scales, noise that stays raw, one byte repeated, and a run of the longest codes among short ones. */
function sampleBlocks(run: CaseRun, blockBytes: number, count: number): Block[] {
  const { weights, scales } = normalExpertMatrix(2 * blockBytes, run.random.below(1000));
  foldZeros(weights);
  const kinds = [
    (turn: number) => weights.map((_, i) => weights[(i + turn) % blockBytes]),
    (turn: number) => weights.map((_, i) => scales[(i + turn) % scales.length]),
    () => run.random.bytes(blockBytes),
    (turn: number) => new Uint8Array(blockBytes).fill(turn),
    () => weights.map((_, i) => (i < blockBytes / 50 ? run.random.below(256) : Math.clz32(run.random.below(128)))),
  ];
  return Array.from({ length: count }, (_, turn) => {
    const [raw, room] = [kinds[turn % kinds.length](turn), new Uint8Array(blockBytes)];
    const bytes = packBlock(raw, turn % kinds.length > 0, room);
    return { raw, stored: bytes > 0 ? room.subarray(0, bytes) : raw };
  });
}

/** The blocks lie last first, and end with their buffer, so that a memory checker sees a read past the first. */
function uploadSpans(run: CaseRun, stored: readonly Uint8Array[]): [BufferHandle, Uint32Array] {
  const all = Buffer.concat([new Uint8Array(16), ...stored.toReversed()]);
  const buffer = run.own(run.backend.allocate(all.length));
  run.backend.write(buffer, 0, all);
  let end = all.length;
  return [buffer, Uint32Array.from(stored.flatMap(({ length }) => [(end -= length), length]))];
}

function isFlagged(run: CaseRun, work: (flag: Tensor) => void): boolean {
  const { backend } = run;
  const [flag, value] = [matrix(run.own(backend.allocate(4)), 0, 1, 1), new Float32Array(1)];
  backend.write(flag.buffer, 0, value);
  backend.holdUntil(transfer, backend.mark(compute));
  work(flag);
  backend.holdUntil(compute, backend.mark(transfer));
  backend.read(flag.buffer, 0, value);
  return value[0] === 1;
}

/** Returns the unpacked blocks, or nothing if the backend reports damage. */
function unpack(run: CaseRun, stored: readonly Uint8Array[], blockBytes: number, stream: Stream): Buffer | undefined {
  const { backend } = run;
  const [source, spans] = uploadSpans(run, stored);
  const result = Buffer.alloc(stored.length * blockBytes + 2 * GUARD_BYTES, 0xa5);
  const target = run.own(backend.allocate(result.length));
  backend.write(target, 0, result);
  const isDamaged = isFlagged(run, (flag) =>
    backend.unpackBlocks(stream, flag, target, GUARD_BYTES, source, spans, blockBytes),
  );
  backend.read(target, 0, result);
  const guards = [...result.subarray(0, GUARD_BYTES), ...result.subarray(-GUARD_BYTES)];
  expectThat(
    guards.every((byte) => byte === 0xa5),
    'bytes beside the blocks were changed',
  );
  return isDamaged ? undefined : result.subarray(GUARD_BYTES, -GUARD_BYTES);
}

function sound(run: CaseRun, blockBytes: number, count: number, stream: Stream = compute): void {
  const blocks = sampleBlocks(run, blockBytes, count);
  expectThat(
    blocks.some(({ stored }) => stored.length < blockBytes),
    'no block was packed',
  );
  const got = unpack(
    run,
    blocks.map(({ stored }) => stored),
    blockBytes,
    stream,
  );
  if (!got) throw new Error('sound blocks were flagged');
  const wanted = Buffer.concat(blocks.map(({ raw }) => raw));
  if (!got.equals(wanted)) throw new Error(`byte ${got.findIndex((byte, i) => byte !== wanted[i])} differs`);
}

/** Damage is either reported or harmless, as it is in the padding. */
function damaged(run: CaseRun, blockBytes: number, rounds: number): void {
  const { random } = run;
  const blocks = sampleBlocks(run, blockBytes, 5).filter(({ stored }) => stored.length < blockBytes);
  const harms: ((bytes: Uint8Array) => Uint8Array)[] = [
    (bytes) => bytes.with(random.below(bytes.length), random.below(256)),
    (bytes) => bytes.with(random.below(Math.min(400, bytes.length)), random.below(256)),
    (bytes) => bytes.subarray(0, 16 * (1 + random.below(bytes.length / 16))),
    (bytes) => Buffer.concat([bytes.subarray(0, 16 * random.below(24)), random.bytes(bytes.length)], bytes.length),
    (bytes) => random.bytes(bytes.length),
  ];
  let reported = 0;
  for (let round = 0; round < rounds; round++) {
    const { raw, stored } = blocks[random.below(blocks.length)];
    const got = unpack(run, [harms[round % harms.length](stored)], blockBytes, compute);
    expectThat(got?.equals(raw) ?? true, `the damage of round ${round} went unnoticed`);
    if (!got) reported++;
  }
  expectThat(reported > rounds / 2, 'damage was rarely reported');
}

function checksums(run: CaseRun, lengths: readonly number[], stream: Stream = compute): void {
  const stored = lengths.map((length) => run.random.bytes(length));
  const sums = Uint32Array.from(stored, (bytes) => crc32c(bytes));
  const fails = (blocks: readonly Uint8Array[], wanted: Uint32Array): boolean => {
    const [buffer, spans] = uploadSpans(run, blocks);
    return isFlagged(run, (flag) => run.backend.checkSpans(stream, flag, buffer, spans, wanted));
  };
  expectThat(!fails(stored, sums), 'sound spans were flagged');
  for (const [span, bytes] of stored.entries()) {
    const changed = stored.with(span, bytes.with(-1, bytes[bytes.length - 1] ^ 0x80));
    expectThat(fails(changed, sums), `a wrong bit in span ${span} went unnoticed`);
    expectThat(!fails(changed, sums.with(span, 0)), 'a span with no checksum was flagged');
  }
}

/** Jobs of these numbers of blocks, each with buffers of its own. Then each job in turn has one block damaged. */
function severalJobs(run: CaseRun, blockBytes: number, counts: readonly number[]): void {
  const { backend } = run;
  const samples = sampleBlocks(run, blockBytes, 7);
  const jobs = counts.map((count, index) => {
    const blocks = Array.from({ length: count }, (_, at) => samples[(index + count - 1 - at) % samples.length]);
    const stored = blocks.map((block) => block.stored);
    const [source, spans] = uploadSpans(run, stored);
    const target = run.own(backend.allocate(16 * index + count * blockBytes));
    const sums = Uint32Array.from(stored, (bytes, at) => (at % 50 === 1 && at < count - 1 ? 0 : crc32c(bytes)));
    return { blocks, source, buffer: source, spans, checksums: sums, target, targetOffset: 16 * index };
  });
  const unpackAll = (flag: Tensor): void => backend.unpackEach(compute, flag, jobs, blockBytes);
  const checkAll = (flag: Tensor): void => backend.checkEach(transfer, flag, jobs);
  expectThat(!isFlagged(run, unpackAll) && !isFlagged(run, checkAll), 'sound blocks were flagged');
  for (const [index, { blocks, target, targetOffset }] of jobs.entries()) {
    const got = Buffer.alloc(blocks.length * blockBytes);
    backend.read(target, targetOffset, got);
    expectThat(got.equals(Buffer.concat(blocks.map(({ raw }) => raw))), `the blocks of job ${index} differ`);
  }
  for (const [index, { blocks, source, spans }] of jobs.entries()) {
    const [offset, { stored }] = [spans[spans.length - 2], blocks[blocks.length - 1]];
    backend.write(source, offset, Uint8Array.of(stored[0] ^ 1));
    expectThat(isFlagged(run, checkAll), `a wrong bit in job ${index} passed the check`);
    expectThat(
      isFlagged(run, unpackAll) === stored.length < blockBytes,
      `job ${index} was misjudged as it was unpacked`,
    );
    backend.write(source, offset, stored.subarray(0, 1));
  }
}

const cases: Case[] = [
  ['quick', 'unpackBlocks: packed and raw blocks of an odd size', given(sound, 31_088, 5)],
  ['standard', 'unpackBlocks: 64 tiny blocks', given(sound, 192, 64, transfer)],
  ['standard', 'unpackBlocks: blocks of the real size', given(sound, 344_064, 5)],
  ['full', 'unpackBlocks: a whole expert', given(sound, 344_064, 51, transfer)],
  ['standard', 'unpackBlocks: damaged blocks', given(damaged, 26_000, 40)],
  ['full', 'unpackBlocks: damaged blocks, many times', given(damaged, 110_000, 600)],
  ['full', 'unpackBlocks: damaged tiny blocks', given(damaged, 192, 600)],
  ['quick', 'unpackEach and checkEach: three jobs', given(severalJobs, 2048, [2, 5, 1])],
  [
    'standard',
    'unpackEach and checkEach: 15 jobs',
    given(severalJobs, 512, [64, 64, 64, 64, 64, 1, 2, 3, 1, 2, 3, 1, 2, 3, 9]),
  ],
  ['full', 'unpackEach and checkEach: six experts', given(severalJobs, 344_064, [51, 51, 51, 51, 51, 51])],
  ['quick', 'checkSpans: spans of several lengths', given(checksums, [16, 51_008, 4112])],
  ['standard', 'checkSpans: spans of the real size', given(checksums, [315_504, 344_064], transfer)],
];

export const packedBlockCases = needing('unpacksBlocks', cases);
