// Small geometries, plans and stores for the placement tests.
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from '../../support/package-root.js';
import { parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import { planDrives } from '../../placement/planner/plan-drives.js';
import { savePlan } from '../../placement/planner/plan-file.js';
import { modelBytes } from '../../placement/planner/plan.js';
import { StoredExperts } from '../../placement/store/read-back.js';
import { storeOverhead } from '../../placement/store/store.js';
import { scratchFolder } from './product.js';

export const FIXTURES = join(packageRoot, 'test/fixtures/placement-v1');

export const geometryOf = (layers, expertsPerLayer, blockBytes, perToken = Math.min(16, expertsPerLayer)) => ({
  firstLayer: 1,
  layers,
  expertsPerLayer,
  perToken,
  blockBytes,
  expertBytes: 51 * blockBytes,
});

export const REAL_GEOMETRY = geometryOf(92, 896, 344_064);

/** Its first two scale blocks can be recoded. The third spans 121 to 255, and cannot. */
export const patternedExpert = ({ blockBytes }, layer, expert) =>
  new Uint8Array(51 * blockBytes).map((_, at) => {
    const block = (at / blockBytes) | 0;
    if (block === 50) return at % 2 === 0 ? 121 : 255;
    return block % 17 === 16 ? 111 + ((at + expert) % 13) : (at * 7 + layer * 31 + expert * 101) % 251;
  });

/** A drive with room for `share` of the experts. */
export const driveOf = (geometry, share, folder = scratchFolder(), rate = '1GB/s') =>
  `${folder},rate=${rate},capacity=${Math.ceil(share * modelBytes(geometry) + storeOverhead(geometry))}B`;

export async function makePlan(modelRoot, geometry, drives, options = {}) {
  const warnings = [];
  const onWarning = (message) => warnings.push(message);
  const plan = await planDrives({ modelRoot, geometry, specs: parseDriveSpecs(drives), onWarning, ...options });
  const file = join(scratchFolder(), 'plan.json');
  await savePlan(file, plan);
  return { plan, file, warnings, folders: plan.drives.map(({ location }) => location) };
}

export const storeFile = (folder, name) => join(folder, 'deltafin-store.noindex', name);

/** The size and time of each index and data file. */
export const snapshotOf = (folder) =>
  readdirSync(storeFile(folder, ''))
    .filter((name) => name.startsWith('L'))
    .map((name) => ({
      name,
      size: statSync(storeFile(folder, name)).size,
      at: statSync(storeFile(folder, name)).mtimeMs,
    }));

export const sizeOfStore = (folder) =>
  readdirSync(storeFile(folder, '')).reduce((bytes, name) => bytes + statSync(storeFile(folder, name)).size, 0);

export function flipByte(file, at) {
  const bytes = readFileSync(file);
  bytes[at] ^= 0xff;
  writeFileSync(file, bytes);
}

export async function readStoredExpert(plan, layer, expert) {
  const stored = await StoredExperts.open(plan);
  return Buffer.concat(await stored.read(layer, expert).finally(() => stored.close()));
}

/** Small blocks of few distinct bytes, which pack. Each is unlike every other, and the weights include −0. */
export function packableExpert({ blockBytes }, layer, expert) {
  let state = 7919 * layer + 104_729 * expert + 1;
  const draw = () => (state = (state * 48_271) % 2_147_483_647) >> 8;
  return new Uint8Array(51 * blockBytes).map((_, at) =>
    ((at / blockBytes) | 0) % 17 === 16 ? 119 + (draw() % 4) : [0x01, 0x08, 0x12, 0x19, 0x0a][draw() % 5],
  );
}

/** An expert with each weight of −0 written as +0. */
export const foldedExpert = (bytes) =>
  Buffer.from(bytes).map((byte, at) => {
    if (((at / (bytes.length / 51)) | 0) % 17 === 16) return byte;
    return ((byte & 0x0f) === 0x08 ? 0 : byte & 0x0f) | ((byte & 0xf0) === 0x80 ? 0 : byte & 0xf0);
  });

export function fileWith(content, name = 'input') {
  const file = join(scratchFolder(), name);
  writeFileSync(file, content);
  return file;
}
