// Installs the models that draft tokens. The model runs without them, so `setup` only warns of their faults.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import type { K3Config } from '../../model/types.js';
import { deltafinHome } from '../../support/home.js';
import { formatBytes, sum } from '../../support/units.js';
import { wholeFiles } from './destinations.js';
import { fetchRelease, type FetchOptions } from './fetch-release.js';
import type { HubClient } from '../hub/client.js';
import { findDrafter, suitableDrafters, WEIGHTS, type DrafterRelease } from '../releases/drafters.js';
import { manifestPath } from './layout.js';
import { fetchConfig, listRepository } from '../hub/listing.js';
import { withInstallLock } from '../../support/lock.js';
import { readManifest, writeManifest, type InstallManifest } from './manifest.js';
import { bytesOnDisk, explainWriteFault, freeBytes } from '../../support/disk-space.js';

/** The drafter's folder, or where it would go. A model that deltafin did not install is never written to. */
export function drafterFolder(
  drafter: DrafterRelease,
  root: string,
  isOwnRoot = existsSync(manifestPath(root)),
): string {
  return findDrafter(drafter, root) ?? join(isOwnRoot ? root : deltafinHome(), drafter.folder);
}

async function describeDrafter(hub: HubClient, drafter: DrafterRelease, model: K3Config): Promise<InstallManifest> {
  const listing = await listRepository(hub, drafter, [WEIGHTS, 'config.json', 'LICENSE', ...drafter.otherFiles], false);
  if (!drafter.schemaFor(model).safeParse(await fetchConfig(hub, listing)).success) {
    throw new UserError(`${drafter.repo} was made for another model`);
  }
  if (!listing.files.some(({ name }) => name === WEIGHTS)) throw new UserError(`${drafter.repo} has no ${WEIGHTS}`);
  const { repo, revision, files } = listing;
  const ref = drafter.revision;
  return { version: 1, endpoint: hub.endpoint, repo, ref, revision, files: [...files], verified: [], layout: 'shards' };
}

export interface DrafterOptions extends Omit<FetchOptions, 'onStored'> {
  readonly repair?: boolean;
  readonly onProgress: (label: string, done: number, total: number) => void;
}

async function installDrafter(
  drafter: DrafterRelease,
  folder: string,
  model: K3Config,
  options: DrafterOptions,
): Promise<void> {
  if (suitableDrafters([drafter], model).length === 0)
    throw new UserError(`${drafter.repo} was made for another model`);
  const earlier = readManifest(folder);
  const isUpstreams = !earlier && existsSync(join(folder, WEIGHTS)) && existsSync(join(folder, 'config.json'));
  if (isUpstreams && !options.repair) return;
  const manifest = earlier ?? (await describeDrafter(options.hub, drafter, model));
  await installFolder(folder, manifest, drafter.name, options);
}

/** Downloads the manifest's files into a folder of their own, or goes on with that. `label` names them in the progress. */
export async function installFolder(
  folder: string,
  manifest: InstallManifest,
  label: string,
  options: DrafterOptions,
): Promise<void> {
  if (options.repair) manifest.verified = [];
  const total = sum(manifest.files.map((file) => file.bytes));
  const lacking = total - bytesOnDisk(folder) - freeBytes(folder);
  if (lacking > 0) throw new UserError(`${folder} lacks ${formatBytes(lacking)} of room`);

  mkdirWithParents(folder);
  await withInstallLock(folder, async () => {
    await writeManifest(folder, manifest);
    let done = 0;
    const onStored = (bytes: number): void => options.onProgress(label, (done += bytes), total);
    // The engine takes a folder with a config.json for complete, so that file comes last.
    for (const isConfig of [false, true]) {
      const files = manifest.files.filter(({ name }) => (name === 'config.json') === isConfig);
      await fetchRelease(folder, manifest, files, () => wholeFiles(folder), { ...options, onStored });
    }
    await writeManifest(folder, { ...manifest, installed: 'shards' });
  });
}

/** Returns one line for each drafter that could not be installed. */
export async function installDrafters(
  drafters: readonly DrafterRelease[],
  root: string,
  model: K3Config,
  options: DrafterOptions,
): Promise<string[]> {
  const faults: string[] = [];
  for (const drafter of drafters) {
    const folder = drafterFolder(drafter, root);
    await installDrafter(drafter, folder, model, options).catch((error: unknown) => {
      faults.push(`${drafter.name} is not installed: ${messageOf(explainWriteFault(error, folder))}`);
    });
  }
  return faults;
}
