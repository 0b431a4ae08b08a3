// The drive worker that reads from the hub in a streaming install: it fetches experts on demand, straight into slabs.
import { DirectReader } from '../../drive-workers/sources/direct-reader.js';
import { serveDrive, type DriveTask } from '../../drive-workers/serve-drive.js';
import { HubClient } from '../hub/client.js';
import { RemoteFile } from '../hub/remote-file.js';

/** Each shard's address and size. */
export type StreamSettings = ReadonlyMap<string, number>;

/** These retries last only a few seconds, since somebody is waiting for a token. */
const RETRIES = 5;

export default async function streamThread(task: DriveTask): Promise<boolean> {
  const hub = new HubClient(task.path, () => undefined);
  const stop = new AbortController();
  const retryPolicy = { retries: RETRIES, signal: stop.signal };
  const shards = new Map(
    [...(task.settings as StreamSettings)].map(([url, bytes]) => [url, new RemoteFile(hub, url, bytes, retryPolicy)]),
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
  }
}
