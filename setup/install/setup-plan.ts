// Decides what `setup` will do before it writes anything: the folder, the layout, and whether there is room.
import { existsSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { openCheckpoint } from '../../model/checkpoint.js';
import { UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { FAMILY_NAMES, familyAt, familyOf, type Family } from '../../model/family.js';
import { METADATA_FOLDER, modelFolder, RESIDENT_FOLDER } from '../../model/layout.js';
import type { K3Config } from '../../model/types.js';
import { deltafinHome } from '../../support/home.js';
import { sum } from '../../support/units.js';
import { expertCount, modelBytes, type Plan } from '../../placement/planner/plan.js';
import { DSPARK, QWEN_MODELS, suitableDrafters, type DrafterRelease } from '../releases/drafters.js';
import { countHeldExperts } from './expert-homes.js';
import { findCachedSnapshot } from '../hub/cache.js';
import { HubClient, hubEndpoint } from '../hub/client.js';
import { K3_REPO, wantedFiles } from '../releases/kimi-k3.js';
import { PINNED, pinnedInRepo, pinnedWithConfig } from '../releases/pinned.js';
import { hasUpstreamLayout } from './layout.js';
import { readManifest, type InstallKind, type InstallManifest } from './manifest.js';
import { installedRoot } from './record.js';
import { choosePlacement, type PlacementRequest } from './setup-placement.js';
import {
  describeRelease,
  isSameRelease,
  parseRepo,
  recordedRelease,
  repositoryOf,
  type Release,
} from '../releases/release.js';
import { namedRoot } from '../open/resolve.js';
import { bytesOnDisk, freeBytes } from '../../support/disk-space.js';
import { expertsFolder } from '../stream/install.js';

export interface SetupRequest extends PlacementRequest {
  readonly modelRoot?: string;
  /** Stands for its repository, unless `repo` names another that holds it. */
  readonly model?: Family;
  readonly repo?: string;
  readonly revision?: string;
  readonly full?: boolean;
  readonly stream?: boolean;
  readonly keepGb?: number;
  readonly includeQwen?: boolean;
  readonly dryRun?: boolean;
  readonly repair?: boolean;
}

export interface DownloadPlan {
  readonly release: Release;
  readonly earlier?: InstallManifest;
  readonly layout: InstallKind;
  /** What the layout takes from the release, and the experts' share of the release. */
  readonly wantedBytes: number;
  readonly expertBytes: number;
  /** What has yet to be written under the root, and the room there. */
  readonly neededBytes: number;
  readonly freeBytes: number;
  readonly keepBytes?: number;
  readonly placement?: Plan;
}

export interface SetupPlan {
  readonly hub: HubClient;
  readonly root: string;
  readonly config: K3Config;
  readonly drafters: readonly DrafterRelease[];
  /** Absent for a complete model that something else downloaded. That is used in place, and never written to. */
  readonly download?: DownloadPlan;
}

const isSnapshot = (root: string): boolean => basename(dirname(root)) === 'snapshots';

const wantsStores = ({ drive, packExperts }: SetupRequest): boolean => drive !== undefined || packExperts === 'on';

const repoAt = (root: string): string => readManifest(root)?.repo ?? PINNED[familyAt(root) ?? 'k3'].repo;

/** The two models' files have the same names, so one would otherwise be adopted as the other, or written over it. */
function requireFamily(holder: string, found: Family | undefined, wanted: Family | undefined, fix: string): void {
  if (found && wanted && found !== wanted) {
    throw new UserError(`${holder} holds ${FAMILY_NAMES[found]}, not ${FAMILY_NAMES[wanted]}; ${fix}`);
  }
}

function chooseRoot(request: SetupRequest): string {
  const { modelRoot, repo, revision } = request;
  const named = namedRoot(modelRoot);
  if (named) return existsSync(named) ? modelFolder(named) : named;
  const recorded = installedRoot();
  if (recorded && (repo === undefined || repo === repoAt(recorded))) {
    if (!wantsStores(request) || !isSnapshot(recorded)) return recorded;
  }
  const cached = wantsStores(request) || revision ? undefined : findCachedSnapshot(repo);
  return cached ?? join(deltafinHome(), basename(repo ?? K3_REPO));
}

async function configIfComplete(root: string): Promise<K3Config | undefined> {
  const checkpoint = await openCheckpoint(root).catch((error: unknown) => {
    if (!(error instanceof UserError)) throw error;
  });
  if (!checkpoint) return undefined;
  const geometry = expertGeometry(checkpoint.config);
  const hasShards = checkpoint.locateExpert(geometry.firstLayer, 0) !== undefined;
  const isComplete = hasShards || countHeldExperts(root, geometry) === expertCount(geometry);
  return isComplete ? checkpoint.config : undefined;
}

function sizesOf(root: string, { files, config }: Release, layout: InstallKind) {
  const geometry = expertGeometry(config);
  const expertBytes = modelBytes(geometry);
  const wanted = wantedFiles(files, layout);
  const allBytes = sum(wanted.map((file) => file.bytes));
  const rootBytes = layout === 'stream' || layout === 'drives' ? allBytes - expertBytes : allBytes;
  const spineFolders = [METADATA_FOLDER, join(METADATA_FOLDER, 'shard-headers'), RESIDENT_FOLDER];
  const presentBytes =
    layout === 'shards'
      ? bytesOnDisk(root, (name) => wanted.some((file) => [file.name, `${file.name}.part`].includes(name)))
      : sum(spineFolders.map((folder) => bytesOnDisk(join(root, folder)))) +
        (layout === 'experts' ? countHeldExperts(root, geometry) * geometry.expertBytes : 0);
  return {
    layout,
    expertBytes,
    wantedBytes: layout === 'stream' ? rootBytes : allBytes,
    neededBytes: Math.max(0, rootBytes - presentBytes),
    freeBytes: freeBytes(root),
  };
}

/** With no flag, an install goes on as it began; a new one is full unless only a streaming one fits. */
function chooseLayout(
  request: SetupRequest,
  root: string,
  release: Release,
  earlier: InstallManifest | undefined,
): InstallKind {
  if (wantsStores(request)) return 'drives';
  if (earlier?.installed && earlier.installed !== 'stream') return earlier.installed;
  if (request.stream || (request.keepGb !== undefined && !request.full)) return 'stream';
  if (earlier && (!request.full || earlier.layout !== 'stream')) return earlier.layout;
  const full = hasUpstreamLayout(root) ? 'experts' : 'shards';
  const fits = (layout: InstallKind): boolean => {
    const sizes = sizesOf(root, release, layout);
    return sizes.neededBytes <= sizes.freeBytes;
  };
  if (request.full || fits(full) || !fits('stream')) return full;
  request.onWarning(`the whole model does not fit in ${root}, so it will be streamed; --drive spreads it over drives`);
  return 'stream';
}

/** The disk budget for streamed experts. By default it is half of the room that the spine leaves. */
function chooseKeepBytes(
  request: SetupRequest,
  root: string,
  spareBytes: number,
  earlier: InstallManifest | undefined,
): number {
  if (request.keepGb !== undefined) return request.keepGb * 1e9;
  return earlier?.keepBytes ?? Math.floor(Math.max(0, spareBytes) / 2 + bytesOnDisk(expertsFolder(root)));
}

async function planDownload(
  request: SetupRequest,
  hub: HubClient,
  root: string,
  earlier?: InstallManifest,
): Promise<DownloadPlan> {
  if (isSnapshot(root)) {
    throw new UserError(
      `${root} belongs to the Hugging Face cache; give another --model-root, and its files are reused`,
    );
  }
  if (earlier && !isSameRelease(earlier, request.repo, request.revision)) {
    throw new UserError(`${root} holds ${earlier.repo} at ${earlier.ref}; give another --model-root for another model`);
  }
  const release = earlier
    ? await recordedRelease(hub, root, earlier)
    : await describeRelease(hub, repositoryOf(request.repo ?? repoAt(root), request.revision), request.dryRun ?? false);
  requireFamily(release.repo, familyOf(release.config), request.model, 'check --repo');
  requireFamily(root, familyAt(root), familyOf(release.config), 'give another --model-root');
  const sizes = sizesOf(root, release, chooseLayout(request, root, release, earlier));
  const plan = { release, earlier, ...sizes };
  if (sizes.layout === 'stream') {
    return { ...plan, keepBytes: chooseKeepBytes(request, root, sizes.freeBytes - sizes.neededBytes, earlier) };
  }
  if (sizes.layout !== 'drives') return plan;
  const draftBytes = pinnedWithConfig(release.config)
    ? sum(draftersOf(request, release.config).map(({ weights }) => weights.bytes))
    : 0;
  return { ...plan, placement: await choosePlacement(request, root, release.config, sizes.neededBytes + draftBytes) };
}

const draftersOf = ({ includeQwen }: SetupRequest, config: K3Config): DrafterRelease[] =>
  suitableDrafters([DSPARK, ...(includeQwen ? QWEN_MODELS : [])], config);

const withRepo = (typed: SetupRequest): SetupRequest => ({
  ...typed,
  repo: typed.repo === undefined ? typed.model && PINNED[typed.model].repo : parseRepo(typed.repo),
});

/** The folder that holds the requested model, or would. */
export const chooseModelRoot = (typed: SetupRequest): string => chooseRoot(withRepo(typed));

export async function planSetup(typed: SetupRequest): Promise<SetupPlan> {
  const request = withRepo(typed);
  if (request.packExperts === 'on' && (request.full || request.stream || request.keepGb !== undefined)) {
    throw new UserError('--pack-experts on writes a store, so it cannot be used with --full, --stream or --keep-gb');
  }
  const root = chooseRoot(request);
  const earlier = readManifest(root);
  const hub = new HubClient(hubEndpoint(earlier?.endpoint), request.onWarning);
  const named = pinnedInRepo(request.repo ?? '');
  requireFamily(root, familyAt(root), request.model ?? (named && familyOf(named.config)), 'give another --model-root');
  const mayAdopt = !earlier && !request.repair && !wantsStores(request) && statSync(root, { throwIfNoEntry: false });
  const config = mayAdopt ? await configIfComplete(root) : undefined;
  if (config) return { hub, root, config, drafters: draftersOf(request, config) };
  const download = await planDownload(request, hub, root, earlier);
  return {
    hub,
    root,
    config: download.release.config,
    drafters: draftersOf(request, download.release.config),
    download,
  };
}
