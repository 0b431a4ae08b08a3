// Opens existing copies of the experts (stores, shards or expert files) beside the checkpoint, or at a path or URL.
import { existsSync, realpathSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { isUrl, type BlockRun, type Drive, type Holder } from '../../drive-workers/holder.js';
import { childOf } from '../../drive-workers/sources/read-location.js';
import { UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { modelFolder } from '../../model/layout.js';
import type { Checkpoint } from '../../model/types.js';
import { sum } from '../../support/units.js';
import { BinFolder, EXPERTS_FOLDER } from './bin-folder.js';
import { parseLocation, type DriveSpec } from '../planner/drive-spec.js';
import { everyExpert } from '../planner/plan.js';
import { checkSameModel, openShardCopy, shardHolder } from './shard-copy.js';
import { openStore } from './open.js';

type OnWarning = (message: string) => void;

/** The fork's names for further folders of expert files. */
const FOLDER_VARIABLES = ['K3_EXPERT_DIR_B', 'K3_EXPERT_DIR_C', 'K3_EXPERT_HOT_DIR'];

const blocksIn = (runs: readonly BlockRun[]): number => sum(runs.map(({ blocks }) => blocks));

export const isSamePlace = (a: string, b: string): boolean =>
  a === b || (existsSync(a) && existsSync(b) && realpathSync(a) === realpathSync(b));

export function hasShards(checkpoint: Checkpoint): boolean {
  return checkpoint.locateExpert(checkpoint.config.denseLayers, 0) !== undefined;
}

/** Each expert comes from the holder that has the most of it, and among equals from the first. */
function bestOf(holders: readonly Holder[]): Holder {
  if (holders.length === 1) return holders[0];
  return {
    verified: holders.every(({ verified }) => verified),
    aligned: holders.every(({ aligned }) => aligned),
    packed: holders.some(({ packed }) => packed),
    async refresh(layer) {
      for (const holder of holders) await holder.refresh?.(layer);
    },
    locate: (layer, expert) =>
      holders
        .map((holder) => holder.locate(layer, expert))
        .reduce((best, runs) => (blocksIn(runs) > blocksIn(best) ? runs : best)),
  };
}

/** Undefined when the folder has no expert files. They carry no identity, so one is compared with the shards. */
async function openBinFolder(folder: string, checkpoint: Checkpoint): Promise<Holder | undefined> {
  const geometry = expertGeometry(checkpoint.config);
  const holder = new BinFolder(folder, geometry);
  if (isUrl(folder)) await holder.probe();
  const first = holder.size > 0 ? [...everyExpert(geometry)].find((id) => holder.has(...id)) : undefined;
  if (!first) return undefined;
  const original = checkpoint.locateExpert(...first);
  const file = holder.fileOf(...first);
  if (original) await checkSameModel({ file, offset: 0 }, { ...original, bytes: geometry.expertBytes });
  return holder;
}

async function openLocal(folder: string, checkpoint: Checkpoint, onWarning: OnWarning): Promise<Holder[]> {
  if (!existsSync(folder)) throw new UserError(`drive ${folder} does not exist`);
  if (!statSync(folder).isDirectory()) throw new UserError(`drive ${folder} is a file; give the folder that holds it`);
  const shards = modelFolder(folder);
  return [
    await openStore(folder, checkpoint),
    hasShards(checkpoint) && isSamePlace(shards, checkpoint.root)
      ? shardHolder((layer, expert) => checkpoint.locateExpert(layer, expert))
      : await openShardCopy(shards, checkpoint, onWarning),
    await openBinFolder(folder, checkpoint),
    await openBinFolder(join(folder, EXPERTS_FOLDER), checkpoint),
  ].filter((holder) => holder !== undefined);
}

/** Each kind of copy costs requests to look for, so a URL is taken to hold only the first kind that is found. */
async function openRemote(url: string, checkpoint: Checkpoint, onWarning: OnWarning): Promise<Holder[]> {
  const { username, password, host } = new URL(url);
  if (username || password) throw new UserError(`the drive at ${host} must be readable without a name and password`);
  const holder =
    (await openStore(url, checkpoint)) ??
    (await openShardCopy(url, checkpoint, onWarning)) ??
    (await openBinFolder(url, checkpoint)) ??
    (await openBinFolder(childOf(url, EXPERTS_FOLDER), checkpoint));
  return holder ? [holder] : [];
}

/** Whatever of the model's experts lies at a path or URL: a store, shards, or upstream's files. */
export async function openCopy(
  { location, rate, limit }: Pick<DriveSpec, 'location' | 'rate' | 'limit'>,
  checkpoint: Checkpoint,
  onWarning: OnWarning,
): Promise<Drive> {
  const holders = await (isUrl(location) ? openRemote : openLocal)(location, checkpoint, onWarning);
  if (holders.length > 0) return { path: location, holder: bestOf(holders), rate, limit };
  throw new UserError(
    `drive ${location} holds none of this model’s experts: no store, no shards and no L<layer>-E<expert>.bin files`,
  );
}

export const variableFolders = (): string[] =>
  FOLDER_VARIABLES.flatMap((name) => process.env[name]?.trim() || []).map((folder) => parseLocation(folder));

/** The folders that K3_EXPERT_* variables name. They are meant for Kimi K3, so a misfit is only left out. */
export async function variableDrives(checkpoint: Checkpoint, onWarning: OnWarning): Promise<Drive[]> {
  const drives: Drive[] = [];
  for (const path of variableFolders()) {
    if (drives.some((drive) => isSamePlace(drive.path, path))) continue;
    // An expert file of K3 looks like one of K3.1, and nothing may be at hand to compare it with.
    const holder = checkpoint.config.indexer ? undefined : await openBinFolder(path, checkpoint);
    if (holder) drives.push({ path, holder });
    else onWarning(`leaving out ${path}, which a K3_EXPERT_* variable names: it holds none of this model’s experts`);
  }
  return drives;
}

/** What came with the checkpoint: its shards or its folder of expert files, and the folders of the fork's variables. */
export async function originalDrives(checkpoint: Checkpoint, onWarning: OnWarning): Promise<Drive[]> {
  const path = hasShards(checkpoint) ? checkpoint.root : join(checkpoint.root, EXPERTS_FOLDER);
  const holder = hasShards(checkpoint)
    ? shardHolder((layer, expert) => checkpoint.locateExpert(layer, expert))
    : await openBinFolder(path, checkpoint);
  const others = (await variableDrives(checkpoint, onWarning)).filter((drive) => !isSamePlace(drive.path, path));
  return holder ? [{ path, holder }, ...others] : others;
}
