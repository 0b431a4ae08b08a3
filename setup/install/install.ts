// Carries out a setup plan. Every step can be repeated, so that running it again after any fault resumes it.
import { join } from 'node:path';
import { openCheckpoint } from '../../model/checkpoint.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { mkdirWithParents } from '../../support/files.js';
import { METADATA_FOLDER } from '../../model/layout.js';
import { savePlan } from '../../placement/planner/plan-file.js';
import type { Plan } from '../../placement/planner/plan.js';
import { PlacementWriter } from '../../placement/store/placement-writer.js';
import { mendKeptShards } from '../stream/kept-shards.js';
import { scatteredShards, wholeFiles, type Destination, type ExpertHome } from './destinations.js';
import { installDrafters, type DrafterOptions } from './drafters.js';
import { currentPlanFile } from './current-plan.js';
import { hasWholeLayout } from './setup-placement.js';
import { spreadSpine } from './spine-shares.js';
import { removeEmptyStaging, storeHome } from './store-home.js';
import { folderHome } from './expert-homes.js';
import { fetchRelease } from './fetch-release.js';
import { appliedPlanPath } from './layout.js';
import { withInstallLock } from '../../support/lock.js';
import { isShard, SHARD_NAME, writeManifest, type InstallManifest, type ReleaseFile } from './manifest.js';
import { recordRoot } from './record.js';
import { wantedFiles } from '../releases/kimi-k3.js';
import { explainWriteFault } from '../../support/disk-space.js';
import { installVision } from '../vision/install.js';
import type { DownloadPlan, SetupPlan } from './setup-plan.js';

export type InstallOptions = Omit<DrafterOptions, 'hub'>;

function manifestOf(
  { release, earlier, layout, keepBytes, placement }: DownloadPlan,
  endpoint: string,
  repair = false,
): InstallManifest {
  const { repo, ref, revision, files } = release;
  const { installed, foldedHashes } = earlier ?? {};
  // A shard with no folded hash is hashed again before it is packed, which gives it one.
  const staysVerified = (name: string): boolean =>
    !placement?.packExperts || !SHARD_NAME.test(name) || !!foldedHashes?.[name];
  const verified = earlier?.layout === layout && !repair ? earlier.verified.filter(staysVerified) : [];
  keepBytes ??= earlier?.keepBytes;
  return { version: 1, endpoint, repo, ref, revision, layout, installed, keepBytes, files, verified, foldedHashes };
}

async function fetchModel(
  plan: SetupPlan,
  download: DownloadPlan,
  manifest: InstallManifest,
  options: InstallOptions,
  home?: ExpertHome,
) {
  const { root, config, hub } = plan;
  const destinationOf = (file: ReleaseFile): Destination => {
    if (manifest.layout === 'shards') return wholeFiles(root);
    return isShard(file) ? scatteredShards(root, config, home) : wholeFiles(join(root, METADATA_FOLDER));
  };
  let done = 0;
  const onStored = (bytes: number): void => {
    done += bytes;
    options.onProgress(manifest.repo, done, Math.max(done, download.wantedBytes));
  };
  const files = wantedFiles(manifest.files, manifest.layout);
  if (files.some((file) => isShard(file) && !file.hash)) {
    hub.onWarning(`${hub.endpoint} publishes no hashes, so the shards are checked only for their size and layout`);
  }
  await fetchRelease(root, manifest, files, destinationOf, { hub, workers: options.workers, onStored });
  return openCheckpoint(root);
}

async function installOnDrives(
  plan: SetupPlan,
  download: DownloadPlan,
  placement: Plan,
  manifest: InstallManifest,
  options: InstallOptions,
): Promise<void> {
  const { root, hub } = plan;
  const planFile = currentPlanFile(root);
  const model = { origin: `${manifest.repo}@${manifest.revision}`, isInstalled: hasWholeLayout(root) };
  await savePlan(planFile, placement);
  await writeManifest(root, manifest);
  const writer = await PlacementWriter.open(placement, model, 'download');
  let checkpoint;
  try {
    const home = storeHome(root, planFile, placement.geometry, writer);
    checkpoint = await fetchModel(plan, download, manifest, options, home);
    await writer.finish(checkpoint.identity);
  } finally {
    await writer.close();
  }
  removeEmptyStaging(root);
  await savePlan(appliedPlanPath(root), placement);
  await writeManifest(root, { ...manifest, installed: 'drives' });
  const onProgress = (done: number, total: number): void => options.onProgress('spine', done, total);
  await spreadSpine(placement, checkpoint, { onProgress, onWarning: hub.onWarning });
}

async function installModel(plan: SetupPlan, download: DownloadPlan, options: InstallOptions): Promise<void> {
  const { root, config, hub } = plan;
  const manifest = manifestOf(download, hub.endpoint, options.repair);
  if (download.placement) return installOnDrives(plan, download, download.placement, manifest, options);
  await writeManifest(root, manifest);
  const home = manifest.layout === 'experts' ? folderHome(root, expertGeometry(config)) : undefined;
  await fetchModel(plan, download, manifest, options, home);
  await mendKeptShards(root, manifest, config, { hub, workers: options.workers });
  await writeManifest(root, { ...manifest, installed: manifest.layout });
}

export async function install(plan: SetupPlan, options: InstallOptions): Promise<void> {
  const { root, download, hub } = plan;
  try {
    if (download) {
      mkdirWithParents(root);
      await withInstallLock(root, () => installModel(plan, download, options));
    }
    await recordRoot(root);
  } catch (error) {
    throw explainWriteFault(error, download?.placement ? `${root}, or one given with --drive,` : root);
  }
  for (const fault of await installDrafters(plan.drafters, root, plan.config, { ...options, hub })) {
    hub.onWarning(`${fault}; the model runs without it`);
  }
  const fault = await installVision(root, { ...options, hub });
  if (fault) hub.onWarning(`${fault}; text works without them`);
}
