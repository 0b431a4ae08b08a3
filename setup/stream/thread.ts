// The drive worker that reads from the hub in a streaming install: it fetches experts on demand, straight into slabs.
import { BroadcastChannel } from 'node:worker_threads';
import { DirectReader } from '../../drive-workers/sources/direct-reader.js';
import { serveDrive, type DriveTask } from '../../drive-workers/serve-drive.js';
import { HubClient } from '../hub/client.js';
import { RemoteFile } from '../hub/remote-file.js';

export interface StreamSettings {
  /** Each shard's size, by its URL. */
  readonly shards: ReadonlyMap<string, number>;
  /** The BroadcastChannel that takes this thread's warnings, and `null` when it ends. */
  readonly warnings: string;
}

// Somebody is waiting for a token, so a hub that is down is given a few seconds, and one that stalls about a minute.
const RETRIES = 5;
const DEADLINE_MS = 10_000;

export default async function streamThread(task: DriveTask): Promise<boolean> {
  const settings = task.settings as StreamSettings;
  const warnings = new BroadcastChannel(settings.warnings);
  const hub = new HubClient(task.path, (message) => warnings.postMessage(message), DEADLINE_MS);
  const stop = new AbortController();
  const retryPolicy = { retries: RETRIES, signal: stop.signal };
  const shards = new Map(
    [...settings.shards].map(([url, bytes]) => [url, new RemoteFile(hub, url, bytes, retryPolicy)]),
  );
  const checksummer = new DirectReader({ rate: task.limit });
  try {
    return await serveDrive(task, {
      async read(transfer, room) {
        const shard = shards.get(transfer.file);
        if (!shard) throw new Error(`${transfer.file} is not a shard of this model`);
        await shard.read(transfer.offset, room.subarray(transfer.at, transfer.at + transfer.length));
        // With no file to read, the native reader only paces and checksums the bytes that are already in the slab.
        return checksummer.read({ ...transfer, file: '' }, room);
      },
      close() {
        stop.abort();
        checksummer.close();
      },
    });
  } finally {
    await hub.close();
    warnings.postMessage(null);
    warnings.close();
  }
}
