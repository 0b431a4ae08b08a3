// The path of a device that must copy its experts, on the CPU addon: real drives, threads, landing board and ring.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { blockChecksums } from '../../bench/drives/aliased-experts.js';
import { realConfigJson } from '../../bench/synth/config.js';
import { ExpertFeed } from '../../coordinator/experts/expert-feed.js';
import { Heat } from '../../coordinator/experts/heat.js';
import { driveSources } from '../../drive-workers/supply.js';
import { ExpertRunner } from '../../gpu-worker/experts/expert-runner.js';
import { LandingBoard } from '../../gpu-worker/experts/landing-board.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { open } from '../helpers/cpu.js';
import { startSupply, until } from '../helpers/drives.js';
import { scratchFolder } from '../helpers/product.js';

const EXPERTS = 48;
const overrides = { routed_expert_hidden_size: 1024, moe_intermediate_size: 2048 };
const config = parseConfig(realConfigJson({ layers: 2, experts: EXPERTS, overrides }));
const geometry = expertGeometry(config);
const { expertBytes, blockBytes } = geometry;
/** Expert n is the stretch that starts at block n. */
const stored = randomBytes(expertBytes + EXPERTS * blockBytes);
const bytesOf = (expert) => stored.subarray(expert * blockBytes, expert * blockBytes + expertBytes);

function drive(settings = {}) {
  const file = join(scratchFolder(), 'experts');
  writeFileSync(file, stored);
  const runs = Array.from({ length: EXPERTS }, (_, expert) => [
    { firstBlock: 0, blocks: 51, file, offset: expert * blockBytes, checksums: blockChecksums(bytesOf(expert)) },
  ]);
  return { path: file, holder: { verified: true, aligned: true, locate: (_, expert) => runs[expert] }, ...settings };
}

function copyingBackend() {
  const backend = open();
  const info = () => ({ ...backend.info(), sharesHostMemory: false });
  return new Proxy(backend, { get: (_, name) => (name === 'info' ? info : backend[name].bind(backend)) });
}

/** Runs `board`'s landings, and returns the jobs whose bytes on the device were their own. */
function soundJobs(board, slabs, orders) {
  const backend = copyingBackend();
  const sound = [];
  new ExpertRunner(backend, geometry, board, slabs).run(orders, (jobs) => {
    for (const { pieces, outputs } of jobs) {
      const bytes = Buffer.alloc(expertBytes);
      backend.read(pieces[0].buffer, pieces[0].offset, bytes);
      if (bytes.equals(bytesOf(outputs[0]))) sound.push(outputs[0]);
    }
  });
  backend.close();
  return sound.sort((a, b) => a - b);
}

const upTo = (count) => Array.from({ length: count }, (_, index) => index);

async function landLayer(drives) {
  const { supply } = await startSupply(driveSources(geometry, drives), { slots: EXPERTS, hasSpareCores: true });
  const board = LandingBoard.create(EXPERTS);
  const heat = new Heat(geometry, undefined);
  const setting = { config, supply, board, heat, counters: {}, uploads: true, ramCacheSlots: 0, prefetchSlots: 0 };
  const { orders } = new ExpertFeed(setting).acquire(1, Int32Array.from(upTo(EXPERTS)), [{ firstRow: 0, rows: 3 }]);
  const whole = () => board.take(0, Infinity).filter(({ partFrom }) => partFrom === undefined);
  await until(() => whole().length === EXPERTS);
  expect(soundJobs(board, supply.slabs, orders)).toEqual(upTo(EXPERTS));
  const inParts = whole().filter(({ pieces }) => pieces.length === 0);
  return inParts.map(({ job }) => orders[job].outputs[0]).sort();
}

test('a layer’s last experts are uploaded piece by piece, and none of them twice', async () => {
  expect(await landLayer([drive(), drive()])).toEqual([46, 47]);
});

test('one whose read fails midway is uploaded again whole', async () => {
  const bad = drive();
  writeFileSync(bad.path, readFileSync(bad.path).fill(0, (46 + 51) * blockBytes, (46 + 51) * blockBytes + 64));
  expect(await landLayer([bad, drive({ reserve: true })])).toEqual([46]);
});

test('a half-uploaded expert keeps its place while the ring goes round', async () => {
  const { supply } = await startSupply(driveSources(geometry, [drive()]), { slots: EXPERTS });
  const landed = await Promise.all(upTo(EXPERTS).map((expert) => supply.read(1, expert, 'demand').landed));
  const board = LandingBoard.create(EXPERTS);
  const [late] = landed[0];
  board.post({ job: 0, pieces: [{ ...late, offset: late.offset + 20 * blockBytes, blocks: 31 }], partFrom: 20 });
  for (let job = 1; job < EXPERTS; job++) board.post({ job, pieces: landed[job] });
  board.post({ job: 0, pieces: [{ ...late, blocks: 20 }], partFrom: 0 });
  board.post({ job: 0, pieces: [] });
  const orders = upTo(EXPERTS).map((job) => ({ outputs: Int32Array.of(job) }));
  expect(soundJobs(board, supply.slabs, orders)).toEqual(upTo(EXPERTS));
});
