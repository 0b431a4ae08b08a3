// Downloads a release's files to their destinations, and has each read back and hashed before it counts.
import { join } from 'node:path';
import { UserError } from '../../support/errors.js';
import type { PendingFile, Destination } from './destinations.js';
import type { HashResult } from '../check/hash-thread.js';
import { withHasher, type Hasher } from '../check/hasher.js';
import { findCachedBlob } from '../hub/cache.js';
import { fileUrl, type HubClient } from '../hub/client.js';
import { sizeOf } from './layout.js';
import { writeManifest, type InstallManifest, type ReleaseFile } from './manifest.js';
import { chunkBytesFor, transfer, type Download } from '../hub/transfer.js';

export interface FetchOptions {
  readonly hub: HubClient;
  readonly workers: number;
  readonly onStored: (bytes: number) => void;
}

/**
 * A hash's state cannot be saved, and chunks arrive out of order. So nothing is hashed on arrival: a thread reads each
 * finished file back while the next is fetched, which also proves what the drives hold, and makes a resume free.
 */
class ReleaseFetch {
  private readonly chunkBytes: number;

  constructor(
    private readonly folder: string,
    private readonly manifest: InstallManifest,
    private readonly destinationOf: (file: ReleaseFile) => Destination,
    private readonly options: FetchOptions,
    private readonly hash: Hasher,
  ) {
    this.chunkBytes = chunkBytesFor(manifest.files);
  }

  /** Returns the files that did not match their hash. */
  async round(files: readonly ReleaseFile[], anew: boolean): Promise<ReleaseFile[]> {
    const wrong: ReleaseFile[] = [];
    const downloads = files.map((file) => this.downloadOf(file, anew, () => wrong.push(file)));
    const { hub, workers, onStored } = this.options;
    await transfer(hub, downloads, { workers, chunkBytes: this.chunkBytes, onStored });
    return wrong;
  }

  private downloadOf(file: ReleaseFile, anew: boolean, onWrong: () => void): Download {
    return {
      file,
      url: fileUrl(this.options.hub.endpoint, this.manifest, file.name),
      copy: anew ? undefined : this.findCopy(file),
      begin: async (source) => {
        const pending = await this.destinationOf(file)(file, source, this.chunkBytes, anew);
        if (pending.missing.length > 0) await this.setVerified(file, false);
        const { missing, wantedBytes } = pending;
        return { missing, wantedBytes, finish: () => this.finish(file, pending, onWrong) };
      },
    };
  }

  /** A local copy of the file: from an earlier full download in the same folder, or in the Hugging Face cache. */
  private findCopy(file: ReleaseFile): string | undefined {
    const whole = join(this.folder, file.name);
    const isUsable = this.manifest.layout !== 'shards' && sizeOf(whole) === file.bytes;
    return isUsable ? whole : findCachedBlob(this.manifest.repo, file);
  }

  private async finish(file: ReleaseFile, pending: PendingFile, onWrong: () => void): Promise<void> {
    const stored = file.hash && !this.manifest.verified.includes(file.name) ? pending.stored() : undefined;
    if (stored) {
      const task = { file, ...stored, foldedHash: this.manifest.foldedHashes?.[file.name] };
      const { matches, foldedHash } = await this.hash(task).catch(this.unreadable);
      if (!matches) {
        onWrong();
        return;
      }
      // Committing may pack the shard's experts, after which only this hash can check them.
      if (foldedHash !== undefined && foldedHash !== task.foldedHash) {
        this.manifest.foldedHashes = { ...this.manifest.foldedHashes, [file.name]: foldedHash };
        await writeManifest(this.folder, this.manifest);
      }
    }
    await pending.commit();
    if (stored) await this.setVerified(file, true);
  }

  private readonly unreadable = (error: Error): HashResult => {
    this.options.hub.onWarning(error.message);
    return { matches: false };
  };

  private async setVerified({ name }: ReleaseFile, isVerified: boolean): Promise<void> {
    const { verified } = this.manifest;
    if (verified.includes(name) === isVerified) return;
    this.manifest.verified = isVerified ? [...verified, name] : verified.filter((other) => other !== name);
    await writeManifest(this.folder, this.manifest);
  }
}

/** Records in `manifest`, and in its file under `folder`, what has been verified. */
export function fetchRelease(
  folder: string,
  manifest: InstallManifest,
  files: readonly ReleaseFile[],
  destinationOf: (file: ReleaseFile) => Destination,
  options: FetchOptions,
): Promise<void> {
  return withHasher(async (hash) => {
    const release = new ReleaseFetch(folder, manifest, destinationOf, options, hash);
    const wrong = await release.round(files, false);
    for (const { name } of wrong) options.hub.onWarning(`${name} does not match its hash; fetching it again`);
    const stillWrong = (await release.round(wrong, true)).map(({ name }) => name).join(', ');
    if (!stillWrong) return;
    await writeManifest(folder, { ...manifest, installed: undefined });
    throw new UserError(
      `${stillWrong} did not match the published hash twice; the server, the network or the drive damages data`,
    );
  });
}
