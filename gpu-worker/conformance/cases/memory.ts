// Buffers, copies, streams, marks and checksums.
import { allocateAligned } from '../../../drive-workers/slabs/aligned-memory.js';
import { crc32c } from '../../../drive-workers/blocks.js';
import { Stream, type BufferHandle } from '../../backend/backend.js';
import { matrix } from '../../backend/tensor.js';
import { expectThat, given, type Case, type CaseRun } from '../case-run.js';

const { compute, transfer, download } = Stream;

function expectBytes(run: CaseRun, buffer: BufferHandle, offset: number, wanted: Uint8Array): void {
  const got = Buffer.alloc(wanted.length);
  run.backend.read(buffer, offset, got);
  if (!got.equals(wanted)) throw new Error(`byte ${got.findIndex((byte, i) => byte !== wanted[i])} differs`);
}

function oddRanges(run: CaseRun, size: number): void {
  const { backend, random } = run;
  const [first, second] = [run.own(backend.allocate(size)), run.own(backend.allocate(size))];
  const [source, wanted] = [random.bytes(size), random.bytes(size)];
  backend.write(first, 0, source);
  backend.write(second, 0, wanted);
  backend.copyBytes(compute, second, 13, first, 6, size - 101);
  wanted.set(source.subarray(6, size - 95), 13);
  backend.write(second, size - 7, new DataView(source.buffer, 3, 5));
  wanted.set(source.subarray(3, 8), size - 7);
  expectBytes(run, second, 0, wanted);
  expectBytes(run, second, 9, wanted.subarray(9, 100));
}

function reusedSource(run: CaseRun): void {
  const [pieces, size] = [300, 4100];
  const buffer = run.own(run.backend.allocate(pieces * size));
  const wanted = run.random.bytes(pieces * size);
  const source = new Uint8Array(size);
  for (let offset = 0; offset < wanted.length; offset += size) {
    source.set(wanted.subarray(offset, offset + size));
    run.backend.write(buffer, offset, source);
  }
  source.fill(0);
  expectBytes(run, buffer, 0, wanted);
}

function marks({ backend }: CaseRun): void {
  for (const stream of [compute, transfer]) {
    expectThat(backend.reached(stream, 0), 'mark 0 is not reached');
    const all = Array.from({ length: 300 }, () => backend.mark(stream));
    const countsUp = all.every((mark, index) => mark === all[0] + index);
    expectThat(countsUp && all[0] >= 1, 'marks do not count up');
    backend.waitFor(stream, all[0]);
    expectThat(backend.reached(stream, all[0]), 'a mark that was waited for is not reached');
    backend.waitFor(stream, all[all.length - 1]);
    const allReached = all.every((mark) => backend.reached(stream, mark));
    expectThat(allReached, 'a mark is not reached although a later one is');
  }
}

/** Every upload reuses one buffer, as experts do, so only marks keep it from overwriting what is still being read. */
function handOver(run: CaseRun, size: number, rounds: number): void {
  const { backend } = run;
  const host = allocateAligned(rounds * size);
  host.set(run.random.bytes(rounds * size));
  const slab = run.own(backend.wrap(host));
  const [landing, results] = [run.own(backend.allocate(size)), run.own(backend.allocate(rounds * size))];
  for (let round = 0; round < rounds; round++) {
    backend.holdUntil(transfer, backend.mark(compute));
    backend.copyBytes(transfer, landing, 0, slab, round * size, size);
    backend.holdUntil(compute, backend.mark(transfer));
    backend.copyBytes(compute, results, round * size, landing, 0, size);
  }
  expectBytes(run, results, 0, host.subarray(0, rounds * size));
}

/** Bytes go up, across and down again, each stream through one buffer that the next must first have read. */
function roundTrip(run: CaseRun, size: number, rounds: number): void {
  const { backend } = run;
  const [sent, received] = [allocateAligned(rounds * size), allocateAligned(rounds * size)];
  sent.set(run.random.bytes(rounds * size));
  const [source, target] = [sent, received].map((host) => run.own(backend.wrap(host)));
  const [landing, leaving] = [0, 1].map(() => run.own(backend.allocate(size)));
  for (let round = 0; round < rounds; round++) {
    backend.holdUntil(transfer, backend.mark(download), download);
    backend.copyBytes(transfer, landing, 0, source, round * size, size);
    backend.holdUntil(compute, backend.mark(transfer), transfer);
    backend.copyBytes(compute, leaving, 0, landing, 0, size);
    backend.holdUntil(download, backend.mark(compute));
    backend.copyBytes(download, target, round * size, leaving, 0, size);
  }
  backend.waitFor(download, backend.mark(download));
  expectThat(Buffer.compare(sent, received) === 0, 'the bytes that came back are not the ones that went');
}

function backToHost(run: CaseRun): void {
  const { backend } = run;
  const host = allocateAligned(16384);
  const [slab, buffer] = [run.own(backend.wrap(host)), run.own(backend.allocate(4096))];
  backend.fill(matrix(buffer, 0, 1, 1024), 2.5);
  backend.holdUntil(transfer, backend.mark(compute));
  backend.copyBytes(transfer, slab, 4, buffer, 0, 4096);
  backend.waitFor(transfer, backend.mark(transfer));
  const floats = new Float32Array(host.buffer, host.byteOffset, 4096);
  const arrived = floats.every((value, i) => value === (i >= 1 && i <= 1024 ? 2.5 : 0));
  expectThat(arrived, 'the host memory does not hold what was copied to it');
}

function freeWhileQueued(run: CaseRun): void {
  const { backend } = run;
  const [rounds, cols] = [8, 16384];
  const results = run.own(backend.allocate(rounds * cols * 4));
  for (let round = 0; round < rounds; round++) {
    const passing = matrix(backend.allocate(cols * 4), 0, 1, cols);
    backend.fill(passing, round);
    backend.copy(matrix(results, round * cols * 4, 1, cols), passing);
    backend.free(passing.buffer);
  }
  const wanted = new Float32Array(rounds * cols).map((_, i) => Math.floor(i / cols));
  expectBytes(run, results, 0, new Uint8Array(wanted.buffer));
}

function checksums(run: CaseRun, blockBytes: number, blocks: number, stream: Stream = compute): void {
  const { backend, random } = run;
  if (!backend.info().unpacksBlocks) return;
  const start = 32;
  const bytes = random.bytes(blocks * blockBytes);
  const buffer = run.own(backend.allocate(start + bytes.length));
  const sums = new Uint32Array(blocks).map((_, block) =>
    crc32c(bytes.subarray(block * blockBytes).subarray(0, blockBytes)),
  );
  const isFlagged = (given: Uint32Array): boolean => {
    const flag = new Float32Array(1);
    backend.write(buffer, 0, flag);
    backend.holdUntil(transfer, backend.mark(compute));
    backend.checkBlocks(stream, matrix(buffer, 0, 1, 1), buffer, start, blockBytes, given);
    backend.holdUntil(compute, backend.mark(transfer));
    backend.read(buffer, 0, flag);
    return flag[0] === 1;
  };
  backend.write(buffer, start, bytes);
  expectThat(!isFlagged(sums), 'sound blocks were flagged');
  for (const at of [0, bytes.length - 1, ...Array.from({ length: 8 }, () => random.below(bytes.length))]) {
    backend.write(buffer, start + at, Uint8Array.of(bytes[at] ^ (1 << random.below(8))));
    expectThat(isFlagged(sums), `a wrong bit in byte ${at} went unnoticed`);
    expectThat(!isFlagged(sums.with(Math.floor(at / blockBytes), 0)), 'a block with no checksum was flagged');
    backend.write(buffer, start + at, bytes.subarray(at, at + 1));
  }
}

export const memoryCases: Case[] = [
  ['quick', 'memory: odd ranges are written, copied and read', given(oddRanges, 1000)],
  ['standard', 'memory: large ranges', given(oddRanges, 5_000_004)],
  ['full', 'memory: very large ranges', given(oddRanges, 150_000_004)],
  ['standard', 'memory: the source of a write may be reused at once', reusedSource],
  ['standard', 'memory: a buffer may be freed while work on it is queued', freeWhileQueued],
  ['quick', 'streams: marks count up and are reached in order', marks],
  ['quick', 'streams: uploads and compute hand a buffer to and fro', given(handOver, 16384, 4)],
  ['full', 'streams: expert-sized hand-overs', given(handOver, 17_547_264, 6)],
  ['quick', 'streams: a round trip through all three', given(roundTrip, 16384, 3)],
  ['full', 'streams: expert-sized round trips', given(roundTrip, 17_547_264, 4)],
  ['standard', 'streams: a copy into wrapped memory reaches the host', backToHost],
  ['quick', 'checkBlocks: small blocks', given(checksums, 192, 51)],
  ['quick', 'checkBlocks: blocks of the real size', given(checksums, 344_064, 3, transfer)],
  ['standard', 'checkBlocks: one block of 16 bytes', given(checksums, 16, 1)],
  ['standard', 'checkBlocks: 64 blocks of an odd size', given(checksums, 16 * 2051, 64)],
];
