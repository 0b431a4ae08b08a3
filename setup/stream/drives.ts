// The two drives of a `--stream` install: the experts that it has kept, and the hub for the rest.
import { randomUUID } from 'node:crypto';
import { BroadcastChannel } from 'node:worker_threads';
import type { Drive, Holder } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT, expertGeometry, expertIndex } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import { readManifest } from '../install/manifest.js';
import type { KeptShards } from './kept-shards.js';
import type { StreamSettings } from './thread.js';

const mendCommand = (root: string): string => `deltafin setup --stream --model-root "${root}"`;

/** The name of a channel whose messages become warnings. */
function listenForWarnings(onWarning: (message: string) => void): string {
  const channel = new BroadcastChannel(`deltafin hub ${randomUUID()}`);
  channel.onmessage = (event) => {
    const { data } = event as { data: string | null };
    if (data === null) channel.close();
    else onWarning(data);
  };
  return channel.unref().name;
}

function warnOfUnverified(root: string, shards: KeptShards, onWarning: (message: string) => void): void {
  const { unverifiedExperts, due } = shards;
  if (unverifiedExperts > 0) {
    onWarning(
      `${unverifiedExperts} streamed experts are unverified: a shard is hashed only once all its experts are on disk`,
    );
  }
  if (due.length > 0) {
    onWarning(
      `${due.length} shards are whole on disk but have not matched their hash; to check and mend them, run: ${mendCommand(root)}`,
    );
  }
}

/** Returns no drives unless the checkpoint is a streaming install. */
export async function streamDrives(
  { root, config }: Checkpoint,
  onWarning: (message: string) => void,
): Promise<Drive[]> {
  const manifest = readManifest(root);
  if (manifest?.installed !== 'stream') return [];
  const [{ fileUrl, hubEndpoint }, { KeptExperts, locateRemoteExperts, removeAbandonedExperts }, { KeptShards }] =
    await Promise.all([import('../hub/client.js'), import('./install.js'), import('./kept-shards.js')]);
  removeAbandonedExperts(root);
  const geometry = expertGeometry(config);
  const endpoint = hubEndpoint(manifest.endpoint);
  const experts = await locateRemoteExperts(root, manifest, config);
  const kept = new KeptExperts(root, geometry, manifest.keepBytes ?? 0);
  const shards = new KeptShards(root, config, manifest, experts, kept.folder);
  await shards.forgetIncomplete();
  warnOfUnverified(root, shards, onWarning);

  async function keep(layer: number, expert: number, pieces: readonly Uint8Array[]): Promise<void> {
    const { shard } = experts[expertIndex(geometry, layer, expert)];
    const isNew = await kept.keep(layer, expert, pieces);
    if (!isNew || !shard.hash || !shards.isWhole(shard) || (await shards.verify(shard))) return;
    onWarning(
      `what was kept of ${shard.name} is damaged, so answers may be wrong; to mend it, run: ${mendCommand(root)}`,
    );
  }

  const holder: Holder = {
    verified: false,
    aligned: false,
    locate(layer, expert) {
      const { shard, offset } = experts[expertIndex(geometry, layer, expert)];
      return [{ firstBlock: 0, blocks: BLOCKS_PER_EXPERT, file: fileUrl(endpoint, manifest, shard.name), offset }];
    },
  };
  const settings: StreamSettings = {
    shards: new Map(manifest.files.map(({ name, bytes }) => [fileUrl(endpoint, manifest, name), bytes])),
    warnings: listenForWarnings(onWarning),
  };
  return [
    { path: kept.folder.folder, holder: kept.folder },
    {
      path: endpoint,
      holder,
      reserve: true,
      thread: { module: 'setup/stream/thread.js', settings },
      keep,
    },
  ];
}
