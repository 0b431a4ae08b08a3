// The supply over hand-made drives, through the real threads and addon.
import { randomBytes } from 'node:crypto';
import { closeSync, constants, openSync, readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { blockChecksums, writeExpertFile } from '../../bench/drives/aliased-experts.js';
import { timedSources } from '../../bench/drives/emulated-drives.js';
import { encodeScale4 } from '../../drive-workers/blocks.js';
import { recodedBlockBytes } from '../../drive-workers/holder.js';
import { driveSources } from '../../drive-workers/supply.js';
import { ALL_BLOCKS } from '../../placement/planner/block-set.js';
import { layoutFrom } from '../../placement/planner/plan.js';
import { behindServer, blockForever, bytesOf, readExpert, startSupply, until } from '../helpers/drives.js';
import { scratchFolder } from '../helpers/product.js';

const SCALE_BLOCKS = [16, 33, 50];
const REAL_BLOCK_BYTES = 344064;

/** A model whose experts are, in turn, two sets of random bytes. */
function modelOf(blockBytes) {
  const expertBytes = 51 * blockBytes;
  const geometry = { firstLayer: 1, layers: 1, expertsPerLayer: 1000, perToken: 16, blockBytes, expertBytes };
  const blockOf = (bytes, block) => bytes.subarray(block * blockBytes, (block + 1) * blockBytes);
  const experts = [randomBytes(expertBytes), randomBytes(expertBytes)];
  for (const scales of experts.flatMap((bytes) => SCALE_BLOCKS.map((block) => blockOf(bytes, block)))) {
    scales.set(scales.map((byte) => 111 + (byte & 15)));
  }

  /** A drive of one file. `lead` bytes come before the first expert, as a shard's header does. */
  function drive({ first = 0, count = 51, lead = 0, scale4 = false, verified = lead === 0, ...settings } = {}) {
    const path = scratchFolder();
    const file = join(path, 'experts');
    const parts = [Buffer.alloc(lead)];
    const runs = experts.map((bytes) => {
      const offset = parts.reduce((total, { length }) => total + length, 0);
      const scaleBases = [-1, -1, -1];
      for (let block = first; block < first + count; block++) {
        const matrix = scale4 ? SCALE_BLOCKS.indexOf(block) : -1;
        parts.push(matrix < 0 ? blockOf(bytes, block) : Buffer.alloc(recodedBlockBytes(blockBytes)));
        if (matrix >= 0) scaleBases[matrix] = encodeScale4(blockOf(bytes, block), parts.at(-1));
      }
      const checksums = verified ? blockChecksums(bytes).subarray(first) : undefined;
      return { firstBlock: first, blocks: count, file, offset, checksums, scaleBases };
    });
    writeFileSync(file, Buffer.concat(parts));
    return { path, file, holder: { verified, aligned: lead === 0, locate: (_, id) => [runs[id % 2]] }, ...settings };
  }

  async function start(drives, options) {
    const started = await startSupply(driveSources(geometry, drives), options);
    const check = async (id) => {
      expect((await readExpert(started.supply, 1, id, blockBytes)).equals(experts[id % 2])).toBe(true);
    };
    const checkMany = (count) => Promise.all(Array.from({ length: count }, (_, id) => check(id)));
    return { ...started, check, checkMany };
  }
  return { geometry, experts, drive, start };
}

const small = modelOf(192);
const real = modelOf(REAL_BLOCK_BYTES);

describe.each([
  ['small', small],
  ['real-size', real],
])('%s experts', (_, { drive, start }) => {
  test('land whole from slices that are raw, recoded, unaligned and remote', async () => {
    const { checkMany, supply, warnings } = await start([
      drive({ count: 10, lead: 3088 }),
      drive({ first: 10, count: 25, scale4: true }),
      drive({ first: 35, count: 6, lead: 7, verified: true }),
      await behindServer(drive({ first: 41, count: 10, scale4: true })),
    ]);
    await checkMany(4);
    expect(supply.drives().every(({ bytes, errors }) => bytes > 0 && errors === 0)).toBe(true);
    expect(supply.drives().map(({ verified }) => verified)).toEqual([false, true, true, true]);
    expect(warnings.filter((warning) => !warning.includes('direct I/O'))).toEqual([]);
  });

  test('zeros are caught by the checksum, and the last good copy serves the read', async () => {
    const [bad, original] = [drive({ scale4: true }), drive({ lead: 976, reserve: true })];
    const { check, supply, warnings } = await start([bad, original]);
    await check(0);
    expect(supply.drives()[1].bytes).toBe(0);
    writeFileSync(bad.file, readFileSync(bad.file).fill(0, 100, 150));
    await check(0);
    expect(warnings).toContain(
      `drive ${bad.path} failed to read expert 0 of layer 1: the bytes do not match their checksum`,
    );
    expect(supply.drives().map(({ healthy, errors }) => [healthy, errors])).toEqual([
      [true, 1],
      [true, 0],
    ]);
  });
});

test('real-size reads are split among copies, and join into one piece when the copies are aligned', async () => {
  const { supply, reads } = await real.start([real.drive(), real.drive()]);
  const pieces = await supply.read(1, 0, 'demand').landed;
  expect(new Set(reads.map(({ drive }) => drive)).size).toBe(2);
  expect(pieces).toEqual([{ slab: 0, offset: 0, blocks: 51 }]);
});

test('a slot wastes nothing on stores, and little on shards', () => {
  const slotBytes = ({ geometry }, aligned) => driveSources(geometry, [{ path: '/', holder: { aligned } }]).slotBytes;
  expect(slotBytes(real, true)).toBe(real.geometry.expertBytes);
  expect(slotBytes(real, false) / real.geometry.expertBytes).toBeLessThan(1.05);
  expect(slotBytes(small, false)).toBe(small.geometry.expertBytes);
});

test('900 reads pass through 4 slots in several slabs', async () => {
  const { checkMany, supply } = await small.start([small.drive({ lead: 8 })], { slots: 4, maxSlabBytes: 2 ** 15 });
  await checkMany(900);
  expect([supply.freeSlots(), supply.slabs.length]).toEqual([4, 2]);
});

test('an elastic slab serves reads while it is in use, and gives up its pages once its last slot is released', async () => {
  const { supply, checkMany } = await real.start([real.drive()], {
    slots: 1,
    elasticSlabs: { count: 2, slotsEach: 2 },
  });
  const sizes = () => [supply.freeSlots(), supply.slabs.length];
  expect(sizes()).toEqual([1, 1]);
  await supply.useElasticSlabs(2);
  const reads = [0, 1, 2, 3, 4].map((id) => supply.read(1, id, 'demand'));
  const pieces = await Promise.all(reads.map(({ landed }) => landed));
  const [held, slabs] = [pieces.findIndex(([{ slab }]) => slab === 2), [...supply.slabs]];
  for (const read of reads) if (read !== reads[held]) read.release();

  await supply.useElasticSlabs(0);
  expect(sizes()).toEqual([1, 1]);
  await checkMany(3);
  expect(bytesOf({ slabs }, pieces[held], REAL_BLOCK_BYTES).equals(real.experts[held % 2])).toBe(true);
  reads[held].release();
  // Only Linux takes the pages at once.
  const firstBytes = slabs.slice(1).flatMap((slab) => [...slab.subarray(0, 8)]);
  if (process.platform === 'linux') expect(firstBytes).toEqual(Array(16).fill(0));
  await supply.useElasticSlabs(2);
  expect(sizes()).toEqual([5, 3]);
});

test('reads wait for a slot in order of call, and a released read never settles', async () => {
  const { supply, reads } = await small.start([small.drive()], { slots: 1 });
  const [held, dropped, prefetch, last] = ['demand', 'demand', 'prefetch', 'demand'].map((priority, id) =>
    supply.read(1, id, priority),
  );
  expect(supply.freeSlots()).toBe(0);
  dropped.release();
  prefetch.promote();
  for (const read of [held, prefetch, last]) {
    await read.landed;
    read.release();
    read.release();
  }
  expect(reads.map(({ expert }) => expert)).toEqual([0, 2, 3]);
  expect([await Promise.race([dropped.landed, 'unsettled']), supply.freeSlots()]).toEqual(['unsettled', 1]);
});

test('a slot is not reused while a released read still touches it', async () => {
  const waiting = [];
  const remote = await behindServer(small.drive(), (_, response) => waiting.push(response));
  const { supply } = await small.start([remote], { slots: 1 });
  const read = supply.read(1, 0, 'prefetch');
  await until(() => waiting.length > 0);
  read.release();
  expect(supply.freeSlots()).toBe(0);
  waiting[0].writeHead(500).end();
  await until(() => supply.freeSlots() === 1);
});

test('any mix of reads, promotions and early releases lands right bytes and gives every slot back', async () => {
  const drives = [small.drive({ count: 30 }), small.drive({ first: 20, count: 31, scale4: true }), small.drive()];
  const { supply } = await small.start(drives, { slots: 5 });
  rmSync(drives[2].file);
  const use = fc.tuple(fc.constantFrom('demand', 'prefetch'), fc.constantFrom('await', 'promote', 'drop'), fc.nat(3));
  await fc.assert(
    fc.asyncProperty(fc.array(use, { maxLength: 30, size: 'max' }), async (uses) => {
      const run = async ([priority, action, turns], id) => {
        const read = supply.read(1, id, priority);
        for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
        if (action === 'promote') read.promote();
        if (action === 'await') await read.landed.then(() => read.promote());
        const isRight = action === 'drop' || bytesOf(supply, await read.landed, 192).equals(small.experts[id % 2]);
        read.release();
        return isRight;
      };
      return (await Promise.all(uses.map(run))).every(Boolean);
    }),
    { seed: 3, numRuns: 40 },
  );
  await until(() => supply.freeSlots() === 5);
});

test('a limit holds reads back', async () => {
  const { checkMany, reads } = await small.start([small.drive({ limit: 10 * small.geometry.expertBytes })]);
  await checkMany(3);
  expect(reads.at(-1).endedAt - reads[0].issuedAt).toBeGreaterThan(295);
});

test('a drive that vanishes is routed around, named, and used again when it is back', async () => {
  const [flaky, steady] = [small.drive(), small.drive({ reserve: true })];
  const { check, checkMany, supply, warnings } = await small.start([flaky, steady]);
  renameSync(flaky.path, `${flaky.path}.unplugged`);
  await checkMany(50);
  expect(supply.drives()[0].healthy).toBe(false);
  expect(warnings).toContainEqual(expect.stringContaining(`drive ${flaky.path} is failing (no such file`));
  renameSync(`${flaky.path}.unplugged`, flaky.path);
  while (!supply.drives()[0].healthy) await check(1).then(() => new Promise((resolve) => setTimeout(resolve, 50)));
  expect(warnings.at(-1)).toBe(`drive ${flaky.path} is working again`);
});

test('with no holder left, the read fails naming the expert and each drive, and the next one is clean', async () => {
  const [a, b] = [small.drive(), small.drive()];
  const { check, supply } = await small.start([a, b], { slots: 2 });
  truncateSync(a.file, small.geometry.expertBytes);
  rmSync(b.file);
  const { name, message } = await supply.read(1, 7, 'demand').landed.catch((error) => error);
  expect(name).toBe('UserError');
  expect(message).toMatch(/^cannot read expert 7 of layer 1: /);
  expect(message).toContain(`drive ${a.path}: the file is cut short`);
  expect(message).toContain(`drive ${b.path}: no such file or directory`);
  await check(0);
  expect(supply.freeSlots()).toBe(2);
});

test('hung drives with prefetches queued: reads land elsewhere, and blocked slots stay in quarantine', async () => {
  const [hung, steady] = [small.drive(), small.drive({ reserve: true })];
  const silent = await behindServer(small.drive(), () => true);
  blockForever(hung.file);
  const { supply, checkMany, warnings } = await small.start([hung, silent, steady], { slots: 4 });
  const prefetches = [0, 1, 2, 3].map((id) => supply.read(1, id, 'prefetch'));
  await Promise.resolve();
  for (const prefetch of prefetches) prefetch.release();
  await checkMany(40);
  expect(warnings).toContainEqual(expect.stringContaining(`drive ${hung.path} is failing (no answer for 3 s)`));
  expect(warnings).toContainEqual(expect.stringContaining(`drive ${silent.path} is failing (no answer for 3 s)`));
  silent.stop();
  const held = [0, 1, 2, 3].map((id) => supply.read(1, id, 'demand'));
  const pieces = await Promise.all(held.map(({ landed }) => landed));
  expect(pieces.flat().map(({ offset }) => offset)).not.toContain(0);
  closeSync(openSync(hung.file, constants.O_WRONLY | constants.O_NONBLOCK));
  pieces.forEach((piece, id) => expect(bytesOf(supply, piece, 192).equals(small.experts[id % 2])).toBe(true));
});

test('a server that slows to 10 bytes a second is named, and its reads go to the local copy', async () => {
  const remote = await behindServer(small.drive(), ({ headers }, response) => {
    response.writeHead(206, { 'content-range': `bytes ${headers.range.slice('bytes='.length)}/99999` });
    const drip = setInterval(() => response.write('x'), 100);
    return response.on('close', () => clearInterval(drip));
  });
  const { checkMany, warnings } = await small.start([remote, small.drive()]);
  await checkMany(8);
  expect(warnings).toContainEqual(expect.stringMatching(`^drive ${remote.path} is failing \\(only \\d+ B in 3 s\\)`));
});

test('a failed read lets the holder look at its layer again, and the retry finds the new file', async () => {
  const [stale, rewritten] = [small.drive(), small.drive()];
  rmSync(stale.file);
  stale.holder.refresh = async () => void (stale.holder.locate = rewritten.holder.locate);
  await (await small.start([stale])).check(0);
});

test('the largest slab can be handed to a drive worker', async () => {
  const [blockBytes, drive] = [2 ** 14, small.drive()];
  const geometry = { ...small.geometry, blockBytes, expertBytes: 51 * blockBytes };
  const { supply } = await startSupply(driveSources(geometry, [drive]), { slots: 5200, maxSlabBytes: Infinity });
  expect(supply.slabs.map(({ buffer }) => Math.ceil(Math.log2(buffer.byteLength + 1)))).toEqual([32, 26]);
});

const partial = (response, range, body) => response.writeHead(206, { 'content-range': `bytes ${range}` }).end(body);

test.each([
  ['ignores Range requests', (response) => response.end(Buffer.alloc(99_999))],
  ['another range', (response) => partial(response, '1-9792/99999', Buffer.alloc(9792))],
  ['sent less', (response) => partial(response, '0-9791/99999', Buffer.alloc(9000))],
  ['sent more', (response) => partial(response, '0-9791/99999', Buffer.alloc(9793))],
  ['do not match their checksum', (response) => partial(response, '0-9791/99999', Buffer.alloc(9792))],
  ['answered 503', (response) => response.writeHead(503).end()],
  ['other side closed', (response) => response.destroy()],
])('a server fault is routed around: %s', async (cause, answer) => {
  const remote = await behindServer(small.drive(), (_, response) => answer(response));
  const { check, warnings } = await small.start([remote, small.drive({ reserve: true })]);
  await check(0);
  expect(warnings[0]).toMatch(new RegExp(`^drive ${remote.path} failed to read expert 0 of layer 1: .*${cause}`));
});

test('a drive that keeps what it fetched is handed whole experts, and its failure is only a warning', async () => {
  const kept = [];
  const keep = async (layer, id, pieces) => {
    kept.push([layer, id, Buffer.concat(pieces).equals(small.experts[id % 2])]);
    throw new Error('the disk is full');
  };
  const { check, warnings } = await small.start([small.drive({ keep })], { slots: 1 });
  await check(4);
  await check(5);
  expect(kept).toEqual([
    [1, 4, true],
    [1, 5, true],
  ]);
  expect(warnings.filter((warning) => warning.includes('keep'))).toEqual([
    'cannot keep fetched experts: the disk is full',
  ]);
});

test('emulated drives that move no bytes still land valid experts, and really check them', async () => {
  const { geometry, experts } = real;
  const rig = { geometry, layout: layoutFrom(1000, () => [ALL_BLOCKS, ALL_BLOCKS]), rates: [2e9, 1e9] };
  const { supply } = await startSupply(
    timedSources(rig, await writeExpertFile(join(scratchFolder(), 'experts'), experts)),
    { slots: 1, elasticSlabs: { count: 1, slotsEach: 1 } },
  );
  await supply.useElasticSlabs(1);
  const landed = await Promise.all([3, 4].map((id) => readExpert(supply, 1, id, REAL_BLOCK_BYTES)));
  expect(landed.map((bytes) => bytes.equals(experts[0]))).toEqual([true, true]);
  for (const slab of supply.slabs) slab.fill(0);
  await expect(supply.read(1, 3, 'demand').landed).rejects.toThrow('do not match their checksum');
});
