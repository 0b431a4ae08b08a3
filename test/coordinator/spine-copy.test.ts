// The packed copy of the spine on disk, and the drives' shares of it.
import { readdirSync, readFileSync, rmSync, statSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeEach, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { RangeReader } from '../../drive-workers/sources/range-reader.js';
import { MatrixReader } from '../../gpu-worker/weights/matrix-reader.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { BLOCKS_PER_EXPERT, expertGeometry } from '../../model/expert-geometry.js';
import { unpackWeights } from '../../model/packing/weights.js';
import { storeFolderIn } from '../../placement/store/store.js';
import { dataOf, decodeIndex, readIndex } from '../../setup/spine/group-index.js';
import { isSoundData } from '../../setup/spine/group-writer.js';
import { openPackedSpine } from '../../setup/spine/packed-copy.js';
import { checkSpineShare, layOutSpine } from '../../setup/spine/shares.js';
import { findSpineCopies, shareFolderIn } from '../../setup/spine/spine-copies.js';
import { disk } from '../../support/durable.js';
import { packageRoot } from '../../support/package-root.js';
import { sum } from '../../support/units.js';
import { copyModel } from '../helpers/engine.js';
import { bytesOf } from '../helpers/model.js';
import { K3_ODD, scratchFolder } from '../helpers/product.js';

const FIXTURE = join(packageRoot, 'test/fixtures/packed-spine/v1.1');
const HEAD = 'lm_head.weight';
const odd = await openCheckpoint(K3_ODD);
const { blockBytes } = expertGeometry(odd.config);

beforeEach(() => void (process.env.DELTAFIN_HOME = scratchFolder()));

/** `packedBytes` is how much of the BF16 spine this call had to pack. */
async function open(checkpoint = odd) {
  const result = { warnings: [], packedBytes: 0 };
  result.spine = await openPackedSpine(checkpoint, {
    onProgress: (done) => (result.packedBytes = done),
    onWarning: (message) => result.warnings.push(message),
  });
  const { file } = result.spine.get(HEAD).packed;
  return { ...result, folder: file && dirname(file) };
}

const packedOf = (spine) => [...spine.values()].filter(({ packed }) => packed);
const dataFile = (folder, group) =>
  join(
    folder,
    readdirSync(folder).find((name) => name.match(`^${group}.*bin$`)),
  );
const contentOf = (folder) => readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'base64')]);

function flipByte(file, at) {
  const bytes = readFileSync(file);
  writeFileSync(file, bytes.fill(bytes[at] ^ 1, at, at + 1));
}

/** Reads every packed matrix as the GPU worker does, and expects the released values. Resolves to the warnings. */
async function expectReleasedValues(spine) {
  const [reader, warnings] = [new RangeReader(), []];
  const matrices = new MatrixReader(reader, (message) => warnings.push(message));
  const span = allocateAligned(1 << 20);
  try {
    for (const tensor of packedOf(spine)) {
      const values = new Uint8Array(tensor.bytes);
      await matrices.read(tensor, span);
      expect(unpackWeights(span.subarray(0, tensor.packed.bytes), values)).toBe(true);
      expect(Buffer.from(values).equals(bytesOf(tensor))).toBe(true);
    }
  } finally {
    reader.close();
  }
  return warnings;
}

describe('the packed copy', () => {
  test('holds the released values in less room, leaves the model’s folder alone, and is made only once', async () => {
    const before = readdirSync(K3_ODD);
    const first = await open();
    const matrices = packedOf(first.spine);
    expect(matrices.length).toBeGreaterThan(80);
    expect(sum(matrices.map(({ packed }) => packed.bytes)) / sum(matrices.map(({ bytes }) => bytes))).toBeLessThan(
      0.72,
    );
    expect(await expectReleasedValues(first.spine)).toEqual([]);
    expect(first.warnings).toEqual([expect.stringContaining(`is kept in ${process.env.DELTAFIN_HOME}`)]);
    expect(readdirSync(K3_ODD)).toEqual(before);
    expect(await open()).toEqual({ ...first, packedBytes: 0, warnings: [] });
  });

  test('resumes after a kill, and replaces torn files, without touching the rest', async () => {
    const { folder, packedBytes } = await open();
    const whole = contentOf(folder);
    rmSync(join(folder, 'layer-001.index'));
    writeFileSync(join(folder, 'layer-001.0123456789ab.part'), 'half');
    truncateSync(dataFile(folder, 'layer-002'), 100);
    flipByte(join(folder, 'layer-003.index'), 200);
    const untouched = statSync(dataFile(folder, 'head')).ino;
    expect((await open()).packedBytes).toBeLessThan(packedBytes / 2);
    expect(contentOf(folder)).toEqual(whole);
    expect(statSync(dataFile(folder, 'head')).ino).toBe(untouched);
  });

  test('is whole when several starts make it at once', async () => {
    const results = await Promise.all([open(), open(), open()]);
    for (const { spine, warnings } of results) {
      expect(spine).toEqual(results[0].spine);
      expect(warnings.join()).not.toContain('cannot');
    }
    expect(await expectReleasedValues(results[0].spine)).toEqual([]);
    expect(readdirSync(results[0].folder)).toHaveLength(2 * 8);
  });

  test('is mended from the released weights where it is damaged', async () => {
    const { spine, folder } = await open();
    const whole = contentOf(folder);
    flipByte(dataFile(folder, 'layer-004'), 700);
    expect(await expectReleasedValues(spine)).toEqual([expect.stringMatching(/layer-004.*is damaged.*mended it/)]);
    expect(contentOf(folder)).toEqual(whole);
    rmSync(dataFile(folder, 'layer-004'));
    expect(await expectReleasedValues(spine)).toEqual([expect.stringMatching(/layer-004.*cannot be mended/)]);
  });

  test('follows a shard that has changed, and never mixes old values with new', async () => {
    const checkpoint = await openCheckpoint(copyModel(K3_ODD));
    const { spine, folder } = await open(checkpoint);
    const { file, offset } = checkpoint.spine.get('model.layers.1.self_attn.q_proj.weight');
    flipByte(file, offset + 10);
    utimesSync(file, 1e9, 1e9);
    rmSync(dataFile(folder, 'layer-001'));
    await expect(expectReleasedValues(spine)).rejects.toThrow(`${file} has changed since its weights were packed`);
    await open(await openCheckpoint(K3_ODD));
    expect(await expectReleasedValues((await open(checkpoint)).spine)).toEqual([]);
    expect(readdirSync(folder)).toHaveLength(2 * 8);
  });

  test('is done without, with one warning, where nothing can be written', async () => {
    writeFileSync((process.env.DELTAFIN_HOME = join(scratchFolder(), 'a file')), '');
    const { spine, folder, warnings } = await open();
    expect([folder, warnings]).toEqual([undefined, [expect.stringContaining('cannot keep a packed copy')]]);
    expect(await expectReleasedValues(spine)).toEqual([]);
  });

  test.each([1, 3, 40])('is finished by a later start if the drive fills up at write %i', async (fullAt) => {
    const { write } = disk;
    let writes = 0;
    disk.write = (...args) => (++writes < fullAt ? write(...args) : Promise.reject(new Error('no space left')));
    const { spine, warnings } = await open().finally(() => (disk.write = write));
    expect(warnings).toEqual([expect.stringMatching(/cannot keep a packed copy.*no space left/)]);
    expect(await expectReleasedValues(spine)).toEqual([]);
    const later = await open();
    expect(packedOf(later.spine).filter(({ packed }) => !packed.file)).toEqual([]);
    expect(readdirSync(later.folder)).toHaveLength(2 * 8);
  });

  test('does not keep what fails to read back', async () => {
    const { write } = disk;
    disk.write = (file, [bytes], at) => write(file, [bytes.length > 60_000 ? bytes.toReversed() : bytes], at);
    const { folder, warnings } = await open().finally(() => (disk.write = write));
    expect([folder, warnings]).toEqual([undefined, [expect.stringContaining('did not read back the same')]]);
  });

  test('version 1 still opens, and no change to its index passes', async () => {
    const index = await readIndex(FIXTURE, 'head');
    const data = dataOf('head', index);
    const [reader, values] = [new RangeReader(), new Uint8Array(odd.spine.get(HEAD).bytes)];
    expect(await isSoundData(reader, join(FIXTURE, data.fileName), data, index.blockBytes)).toBe(true);
    reader.close();
    expect(unpackWeights(readFileSync(join(FIXTURE, data.fileName)).subarray(0, data.matrices[0].bytes), values)).toBe(
      true,
    );
    expect(Buffer.from(values).equals(bytesOf(odd.spine.get(HEAD)))).toBe(true);

    const file = readFileSync(join(FIXTURE, 'head.index'));
    const isRefused = (at, bits) =>
      !decodeIndex(Buffer.from(file).fill(file[at] ^ bits, at, at + 1)) && !decodeIndex(file.subarray(0, at));
    fc.assert(fc.property(fc.nat(file.length - 1), fc.integer({ min: 1, max: 255 }), isRefused), { seed: 1 });
  });
});

describe('shares', () => {
  const drivesAt = (...rates) => rates.map((rate) => ({ path: scratchFolder(), rate }));
  async function layOut(drives) {
    const warnings = [];
    const stores = drives.map((drive) => ({ ...drive, folder: storeFolderIn(drive.path) }));
    await layOutSpine(odd, stores, { onWarning: (message) => warnings.push(message) });
    return warnings.filter((warning) => !warning.includes('is kept in'));
  }

  /** For each drive, the fraction of the packed spine's blocks that it is found to hold. No block may be held twice. */
  async function heldFractions(drives) {
    const { spine } = await open();
    const paths = drives.map(({ path }) => path);
    const copies = await findSpineCopies(spine, paths, blockBytes);
    const [held, seen] = [paths.map(() => 0), new Set()];
    for (const [matrix, { packed }] of [...spine.values()].entries()) {
      for (let part = 0; part * BLOCKS_PER_EXPERT < (packed?.checksums.length ?? 0); part++) {
        for (const { path, holder } of copies.filter(({ path }) => paths.includes(path))) {
          for (const { firstBlock, blocks } of holder.locate(matrix, part)) {
            held[paths.indexOf(path)] += blocks;
            for (let block = firstBlock; block < firstBlock + blocks; block++) seen.add(`${matrix} ${part} ${block}`);
          }
        }
      }
    }
    expect(seen.size).toBe(sum(held));
    const total = sum(packedOf(spine).map(({ packed }) => packed.checksums.length));
    return held.map((blocks) => Number((blocks / total).toFixed(2)));
  }

  test('follow the drives’ rates, move when those change, and leave out a drive that has no room', async () => {
    const drives = drivesAt(6e9, 3e9, 1e9);
    expect(await layOut(drives)).toEqual([]);
    expect(await heldFractions(drives)).toEqual([0.6, 0.3, 0.1]);
    const [first, second, third] = drivesAt(1e9, 1e9, 1e9).map((drive, at) => ({ ...drive, path: drives[at].path }));
    expect(await layOut([first, second, { ...third, room: 1000 }])).toEqual([expect.stringContaining('has no room')]);
    expect(await heldFractions([first, second])).toEqual([0.5, 0.5]);
    expect(readdirSync(shareFolderIn(storeFolderIn(first.path)))).toHaveLength(2 * 8);
  });

  test('are checked, and mended by laying them out again', async () => {
    const drives = drivesAt(1e9, 1e9);
    const store = storeFolderIn(drives[0].path);
    expect(await checkSpineShare(odd, store)).toBe('missing');
    await layOut(drives);
    const whole = contentOf(shareFolderIn(store));
    expect(await checkSpineShare(odd, store)).toBe('sound');
    flipByte(dataFile(shareFolderIn(store), 'layer-005'), 3);
    expect(await checkSpineShare(odd, store)).toBe('damaged');
    await layOut(drives);
    expect(contentOf(shareFolderIn(store))).toEqual(whole);
  });

  test('of other weights are never read', async () => {
    const [drive] = drivesAt(1e9);
    await layOut([drive]);
    const folder = shareFolderIn(storeFolderIn(drive.path));
    const root = copyModel(K3_ODD);
    const name = 'model.layers.1.self_attn.q_proj.weight';
    const { file, offset } = (await openCheckpoint(root)).spine.get(name);
    flipByte(file, offset);
    const { spine } = await open(await openCheckpoint(root));
    const [{ holder }] = await findSpineCopies(spine, [drive.path], blockBytes);
    const runsOf = (wanted) => holder.locate([...spine.keys()].indexOf(wanted), 0);
    expect(runsOf(name)).toEqual([]);
    expect(runsOf(name.replace('q_proj', 'k_proj'))).toMatchObject([{ file: dataFile(folder, 'layer-001') }]);
  });
});
