// Decides which drives a run reads its experts from, and checks that together they hold every one.
import { join } from 'node:path';
import { MAX_DRIVES } from '../../drive-workers/dispatch/dispatcher.js';
import type { ExpertSources } from '../../drive-workers/expert-supply.js';
import { isUrl, type Drive } from '../../drive-workers/holder.js';
import { Unreachable } from '../../drive-workers/sources/read-location.js';
import { driveSources } from '../../drive-workers/supply.js';
import { UserError } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT, expertGeometry } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import { EXPERTS_FOLDER } from '../../placement/store/bin-folder.js';
import { hasShards, isSamePlace, openCopy, originalDrives, variableDrives } from '../../placement/store/copies.js';
import { parseDriveSpecs } from '../../placement/planner/drive-spec.js';
import { streamDrives } from '../stream/drives.js';
import { everyExpert } from '../../placement/planner/plan.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import { openPlacement, peersOf, searchMount, type Mount } from '../../placement/store/open.js';
import { markAsReader } from '../../placement/store/readers.js';

export interface ExpertSourceOptions {
  readonly checkpoint: Checkpoint;
  /** The file of an applied plan. */
  readonly placement?: string;
  /** As typed after --drive. */
  readonly drives?: readonly string[];
  readonly onWarning: (message: string) => void;
}

/** A drive that is both planned and given keeps the plan's holdings, and takes the given rate and limit. */
async function listedDrives({ checkpoint, placement, drives = [], onWarning }: ExpertSourceOptions): Promise<Drive[]> {
  const specs = parseDriveSpecs(drives);
  const listed =
    placement === undefined
      ? []
      : [...(await openPlacement(placement, checkpoint, onWarning, (spec) => openCopy(spec, checkpoint, onWarning)))];
  for (const spec of specs) {
    const at = listed.findIndex(({ path }) => isSamePlace(path, spec.location));
    try {
      if (at < 0) listed.push(await openCopy(spec, checkpoint, onWarning));
      else listed[at] = { ...listed[at], rate: spec.rate ?? listed[at].rate, limit: spec.limit ?? listed[at].limit };
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      onWarning(`leaving out drive ${spec.location}: ${error.message}`);
    }
  }
  return listed;
}

async function unlistedDrives({ checkpoint, onWarning }: ExpertSourceOptions): Promise<Drive[]> {
  const streamed = hasShards(checkpoint) ? [] : await streamDrives(checkpoint, onWarning);
  if (streamed.length === 0) return originalDrives(checkpoint, onWarning);
  return [...streamed, ...(await variableDrives(checkpoint, onWarning))];
}

/** Whether a listed drive already reads these files. A store that shares the shards' folder does not. */
const isListed = (drive: Drive, listed: readonly Drive[]): boolean =>
  listed.some(
    ({ path, holder }) =>
      !holder.verified && [path, join(path, EXPERTS_FOLDER)].some((place) => isSamePlace(place, drive.path)),
  );

function isHeld(layer: number, expert: number, drives: readonly Drive[]): boolean {
  const runs = drives.flatMap(({ holder }) => holder.locate(layer, expert)).sort((a, b) => a.firstBlock - b.firstBlock);
  const reach = runs.reduce((end, run) => (run.firstBlock > end ? end : Math.max(end, run.firstBlock + run.blocks)), 0);
  return reach === BLOCKS_PER_EXPERT;
}

function checkComplete(checkpoint: Checkpoint, drives: readonly Drive[]): void {
  const experts = [...everyExpert(expertGeometry(checkpoint.config))];
  const missing = experts.filter((id) => !isHeld(...id, drives));
  if (missing.length === 0) return;
  const [[layer, expert]] = missing;
  const places = drives.length > 0 ? drives.map(({ path }) => `drive ${path}`).join(', ') : checkpoint.root;
  throw new UserError(
    `${missing.length} of ${experts.length} experts, such as expert ${expert} of layer ${layer}, are missing from ` +
      `${places}; add their folder with --drive, or run "deltafin setup" to complete the model`,
  );
}

/** When drives are listed, the checkpoint's own experts become a reserve, read only where no listed drive can serve. */
export async function openExpertDrives(options: ExpertSourceOptions): Promise<Drive[]> {
  const { checkpoint, placement, drives: specs = [], onWarning } = options;
  const listed = await listedDrives(options);
  const others = (await unlistedDrives(options)).filter((drive) => !isListed(drive, listed));
  // A streaming install's reserve is the hub, so the experts that it keeps on disk must stay ahead of that.
  const isDemoted = (placement !== undefined || specs.length > 0) && !others.some(({ reserve }) => reserve);
  const drives = [...listed, ...others.map((drive) => (isDemoted ? { ...drive, reserve: true } : drive))];
  if (drives.length > MAX_DRIVES) throw new UserError(`at most ${MAX_DRIVES} drives can be used, the model’s included`);
  if (!hasShards(checkpoint)) checkComplete(checkpoint, drives);
  const unverified = listed.flatMap(({ path, holder }) => (holder.verified ? [] : path));
  if (unverified.length > 0) {
    onWarning(`reads from ${unverified.join(', ')} are unverified: only a store ("deltafin placement") has checksums`);
  }
  return drives;
}

/** The folders of the local stores that a run may read, those of a plan that is being applied included. */
async function storeFolders({ placement, drives = [] }: ExpertSourceOptions): Promise<string[]> {
  const search = (locations: readonly string[]): Promise<Mount[]> =>
    Promise.all(locations.filter((location) => !isUrl(location)).map(searchMount));
  const listed = [...(placement === undefined ? [] : loadPlan(placement).drives), ...parseDriveSpecs(drives)];
  const mounts = await search(listed.map(({ location }) => location));
  return [...new Set([...mounts, ...(await search(peersOf(mounts)))].flatMap(({ store }) => store?.folder ?? []))];
}

/** From before the stores' indexes are read until the supply closes, `apply` rewrites none of their layers. */
export async function openExpertSources(options: ExpertSourceOptions): Promise<ExpertSources> {
  const unmark = markAsReader(await storeFolders(options));
  const unmarkAndThrow = (error: unknown): never => {
    unmark();
    throw error;
  };
  const drives = await openExpertDrives(options).catch(unmarkAndThrow);
  const sources = driveSources(expertGeometry(options.checkpoint.config), drives);
  return {
    ...sources,
    async start(supplyOptions) {
      const supply = await sources.start(supplyOptions).catch(unmarkAndThrow);
      const close = supply.close.bind(supply);
      const failedDrives = (): string[] => supply.drives().flatMap(({ path, healthy }) => (healthy ? [] : path));
      return Object.assign(supply, { close: () => close().finally(() => unmark(failedDrives())) });
    },
  };
}
