// A tiny multi-drive install on real files, the commands that a user runs on it, and the mishaps that befall it.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { blockOffset } from '../../drive-workers/holder.js';
import { packBlock } from '../../model/packing/blocks.js';
import { parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import { planDrives } from '../../placement/planner/plan-drives.js';
import { loadPlan, savePlan } from '../../placement/planner/plan-file.js';
import { everyExpert } from '../../placement/planner/plan.js';
import { applyPlan } from '../../placement/store/apply.js';
import { decodeBlock } from '../../placement/store/block-codec.js';
import { LayerIndex, parseHeader } from '../../placement/store/layer-index.js';
import { restoreManifests } from '../../placement/store/restore-manifest.js';
import { locateIn } from '../../placement/store/store.js';
import { isFaulty, repairable, verifyPlan } from '../../placement/store/verify.js';
import { applyToInstall } from '../../setup/install/apply-plan.js';
import { currentPlanFile, keepCurrentPlan } from '../../setup/install/current-plan.js';
import { planPath } from '../../setup/install/layout.js';
import { openExpertDrives } from '../../setup/open/expert-sources.js';
import { resolveInstall } from '../../setup/open/resolve.js';
import { driveOf, foldedExpert, geometryOf, packableExpert, storeFile } from './placement.js';
import { scratchFolder } from './product.js';

const BLOCK = 128;
export const GEOMETRY = geometryOf(2, 2, BLOCK, 1);
const CONFIG = {
  attention: ['kda', 'kda', 'kda'],
  denseLayers: 1,
  moe: { latent: 64, inner: 64, experts: 2, perToken: 1 },
};
/** Four drives for stores, and a fifth with a folder of expert files that holds one expert of each layer. */
export const COPY = 4;

const cut = (bytes, block) => bytes.subarray(block * BLOCK, (block + 1) * BLOCK);

function storedForms(released, folded, isScales) {
  const packed = Buffer.alloc(BLOCK);
  const least = Math.min(...released);
  const nibbles = Buffer.alloc(BLOCK / 2).map(
    (_, at) => released[2 * at] - least + 16 * (released[2 * at + 1] - least),
  );
  return [
    released,
    isScales ? nibbles : folded,
    packed.subarray(0, packBlock(released, isScales, packed) || undefined),
  ];
}

const EXPERTS = [...everyExpert(GEOMETRY)].map(([layer, expert]) => {
  const bytes = Buffer.from(packableExpert(GEOMETRY, layer, expert));
  const folded = foldedExpert(bytes);
  const blocks = [...Array(51).keys()].map((block) => ({
    name: `L${layer}-E${expert} block ${block}`,
    isRight: (read) => cut(bytes, block).equals(read) || cut(folded, block).equals(read),
    forms: storedForms(cut(bytes, block), cut(folded, block), block % 17 === 16),
  }));
  return { layer, expert, bytes, blocks };
});

export const BLOCK_COUNT = 51 * EXPERTS.length;

const listed = (folder) => (existsSync(folder) ? readdirSync(folder).sort() : []);

/** The blocks that pass their checksums through `locate`, as a run would take them. It throws if one is wrong. */
function readThrough(locate, into, files = new Map()) {
  for (const { layer, expert, blocks } of EXPERTS) {
    for (const run of locate(layer, expert)) {
      if (!files.has(run.file)) files.set(run.file, existsSync(run.file) ? readFileSync(run.file) : Buffer.alloc(0));
      for (let block = run.firstBlock, start = run.offset; block < run.firstBlock + run.blocks; block++) {
        const end = blockOffset(run, block + 1, BLOCK);
        const stored = files.get(run.file).subarray(start, end);
        const read = stored.length === end - start && decodeBlock(run, block, stored, BLOCK);
        start = end;
        if (read && !blocks[block].isRight(read)) throw new Error(`${blocks[block].name} is wrong in ${run.file}`);
        if (read) into.add(blocks[block].name);
      }
    }
  }
  return into;
}

export class World {
  folder = scratchFolder();
  root = join(this.folder, 'root');
  checkpoint = { root: this.root, config: CONFIG, identity: 'tiny', spine: new Map(), locateExpert: () => undefined };
  options = { checkpoint: this.checkpoint, onWarning: () => {} };
  mountPoint = (drive) => join(this.folder, `drive${drive}`);

  /** A whole copy that counts for nothing, and that a command reads only when it is given as `--from`. */
  backup = join(this.folder, 'backup');

  async install(layout) {
    for (const folder of [this.root, this.backup, this.mountPoint(COPY)]) mkdirSync(folder);
    for (const { layer, expert, bytes } of EXPERTS) {
      for (const folder of expert === 0 ? [this.backup, this.mountPoint(COPY)] : [this.backup]) {
        writeFileSync(join(folder, `L${layer}-E${expert}.bin`), bytes);
      }
    }
    await this.plan(layout);
    await applyPlan(loadPlan(planPath(this.root)), this.optionsOf({ hasBackup: true }));
    const release = { endpoint: 'http://127.0.0.1', repo: 'test/tiny', ref: 'main', revision: 'main' };
    const manifest = { version: 1, ...release, files: [], verified: [], layout: 'drives', installed: 'drives' };
    writeFileSync(join(this.root, 'deltafin-install.json'), JSON.stringify(manifest));
  }

  /** `shares` gives each drive's capacity as a part of the model, or 0 to leave it out. */
  async plan({ shares, encoding, ...flags }) {
    const drives = shares.flatMap((share, drive) => (share ? driveOf(GEOMETRY, share, this.mountPoint(drive)) : []));
    const packExperts = { packed: 'on', kept: 'auto' }[encoding] ?? 'off';
    const request = { modelRoot: this.root, geometry: GEOMETRY, specs: parseDriveSpecs(drives), packExperts };
    const plan = await planDrives({ ...request, ...this.options, ...flags, scale4: encoding === 'scale4' });
    await keepCurrentPlan(planPath(this.root));
    await savePlan(planPath(this.root), plan);
  }

  optionsOf({ hasBackup }) {
    return { ...this.options, from: parseDriveSpecs(hasBackup ? [this.backup] : []) };
  }

  apply(flags) {
    return applyToInstall(planPath(this.root), loadPlan(planPath(this.root)), this.optionsOf(flags));
  }

  /** Returns whether it found a fault. */
  async verify({ repair, ofCurrent, ...flags }) {
    const file = ofCurrent ? currentPlanFile(this.root) : planPath(this.root);
    const plan = loadPlan(file);
    if (repair) await restoreManifests(plan, { identity: 'tiny' });
    const checks = await verifyPlan(plan, this.options);
    const isFound = checks.some((check, drive) => isFaulty(check) && plan.drives[drive].kind === 'store');
    if (repair && isFound)
      await applyToInstall(file, plan, { ...this.optionsOf(flags), damaged: repairable(plan, checks) });
    return isFound;
  }

  /** Opens the drives as a run does, and returns how many blocks it can read. */
  async run() {
    const { placement } = resolveInstall({ modelRoot: this.root });
    const drives = await openExpertDrives({ ...this.options, placement });
    return readThrough((...id) => drives.flatMap(({ holder }) => holder.locate(...id)), new Set()).size;
  }

  /** Unmounts the drive, or mounts it again over whatever was written to its mount point meanwhile. */
  toggleMount(drive) {
    const [mounted, away] = [this.mountPoint(drive), `${this.mountPoint(drive)}-away`];
    if (existsSync(away)) {
      rmSync(mounted, { recursive: true, force: true });
      renameSync(away, mounted);
    } else if (existsSync(mounted)) renameSync(mounted, away);
  }

  /** The files of the mounted stores whose names match. */
  files(pattern) {
    return [...Array(COPY + 1).keys()].flatMap((drive) =>
      listed(storeFile(this.mountPoint(drive), ''))
        .filter((name) => pattern.test(name))
        .map((name) => storeFile(this.mountPoint(drive), name)),
    );
  }

  /** The blocks with a sound copy on a mounted drive: those that an index leads to, and those whose bytes are there. */
  survey() {
    const data = new Map(this.files(/\.blocks$/).map((file) => [file, readFileSync(file)]));
    const indexed = new Set();
    for (const file of this.files(/\.index$/)) {
      const bytes = readFileSync(file);
      const header = parseHeader(bytes);
      const index = header && new LayerIndex(header, GEOMETRY.expertsPerLayer, bytes);
      const store = { folder: join(file, '..'), manifest: { geometry: GEOMETRY } };
      readThrough((layer, expert) => (header?.layer === layer ? locateIn(store, index, expert) : []), indexed, data);
    }
    for (const { layer, expert, blocks } of EXPERTS) {
      if (existsSync(join(this.mountPoint(COPY), `L${layer}-E${expert}.bin`)))
        blocks.forEach(({ name }) => indexed.add(name));
    }
    const isThere = ({ name, forms }) =>
      indexed.has(name) || [...data.values()].some((bytes) => forms.some((form) => bytes.includes(form)));
    const present = EXPERTS.flatMap(({ blocks }) => blocks.filter(isThere).map(({ name }) => name));
    return { indexed, present: new Set(present) };
  }

  remove() {
    rmSync(this.folder, { recursive: true });
  }
}
