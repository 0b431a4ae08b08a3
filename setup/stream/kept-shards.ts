// Checks what a streaming install has kept. The hub publishes hashes of whole shards only, so a fetched expert is
// unverified until all the experts of its shard are on disk.
import { readFile } from 'node:fs/promises';
import pLimit from 'p-limit';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import { BinFolder } from '../../placement/store/bin-folder.js';
import { withInstallLock } from '../../support/lock.js';
import { withHasher } from '../check/hasher.js';
import { scatteredShards } from '../install/destinations.js';
import { folderHome } from '../install/expert-homes.js';
import { fetchRelease, type FetchOptions } from '../install/fetch-release.js';
import { headerPath } from '../install/layout.js';
import { readManifest, writeManifest, type InstallManifest, type ReleaseFile } from '../install/manifest.js';
import { isExpert, mapShard } from '../releases/shard-map.js';
import { expertsFolder, locateRemoteExperts, type RemoteExpert } from './install.js';

export class KeptShards {
  readonly #experts = new Map<ReleaseFile, RemoteExpert[]>();
  readonly #verified: Set<string>;
  readonly #inTurn = pLimit(1);

  constructor(
    private readonly root: string,
    private readonly config: K3Config,
    manifest: InstallManifest,
    experts: readonly RemoteExpert[],
    private readonly folder: BinFolder,
  ) {
    for (const expert of experts) {
      if (!this.#experts.get(expert.shard)?.push(expert)) this.#experts.set(expert.shard, [expert]);
    }
    // While another kind of install is under way, the manifest's list speaks of that install's files.
    this.#verified = new Set(manifest.layout === 'stream' ? manifest.verified : []);
  }

  isWhole(shard: ReleaseFile): boolean {
    return (this.#experts.get(shard) ?? []).every(({ layer, expert }) => this.folder.has(layer, expert));
  }

  /** The shards that can be hashed, and have not matched their hash yet. */
  get due(): ReleaseFile[] {
    return [...this.#experts.keys()].filter(
      (shard) => shard.hash && !this.#verified.has(shard.name) && this.isWhole(shard),
    );
  }

  /** How many experts are not in a shard that has matched its hash, on disk or not. */
  get unverifiedExperts(): number {
    return [...this.#experts].flatMap(([{ name }, experts]) => (this.#verified.has(name) ? [] : experts)).length;
  }

  /** A shard that has lost an expert will get an unverified one in its place. */
  async forgetIncomplete(): Promise<void> {
    for (const shard of this.#experts.keys()) {
      if (this.#verified.has(shard.name) && !this.isWhole(shard)) await this.#record(shard, false);
    }
  }

  /** Hashes a whole shard, and records a match. */
  verify(shard: ReleaseFile): Promise<boolean> {
    return this.#inTurn(async () => {
      if (this.#verified.has(shard.name)) return true;
      const header = await readFile(headerPath(this.root, shard.name));
      const parts = mapShard(this.root, this.config, shard, header);
      const files = parts.map((part) => (isExpert(part) ? this.folder.fileOf(part.layer, part.expert) : part.path));
      const { matches } = await withHasher((hash) => hash({ file: shard, segments: [header, ...files] }));
      if (matches) await this.#record(shard, true);
      return matches;
    });
  }

  /** If the folder is read-only, or `setup` is at work in it, the next `setup` hashes the shard again. */
  async #record({ name }: ReleaseFile, isVerified: boolean): Promise<void> {
    if (isVerified) this.#verified.add(name);
    else this.#verified.delete(name);
    await withInstallLock(this.root, async () => {
      const manifest = readManifest(this.root);
      if (manifest?.layout !== 'stream') return;
      const others = manifest.verified.filter((other) => other !== name);
      await writeManifest(this.root, { ...manifest, verified: isVerified ? [...others, name] : others });
    }).catch(() => undefined);
  }
}

/** Hashes each shard whose experts are all on disk, and fetches again any that is damaged. The caller holds the lock. */
export async function mendKeptShards(
  root: string,
  manifest: InstallManifest,
  config: K3Config,
  options: Omit<FetchOptions, 'onStored'>,
): Promise<void> {
  const geometry = expertGeometry(config);
  const folder = new BinFolder(expertsFolder(root), geometry);
  if (manifest.layout !== 'stream' || folder.size < geometry.expertsPerLayer) return;
  const { due } = new KeptShards(root, config, manifest, await locateRemoteExperts(root, manifest, config), folder);
  const destination = scatteredShards(root, config, folderHome(root, geometry));
  await fetchRelease(root, manifest, due, () => destination, { ...options, onStored: () => undefined });
}
