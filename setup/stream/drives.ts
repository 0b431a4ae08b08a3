// The two drives of a `--stream` install: the experts that it has kept, and the hub for the rest.
import type { Drive, Holder } from '../../drive-workers/holder.js';
import { BLOCKS_PER_EXPERT, expertGeometry, expertIndex } from '../../model/expert-geometry.js';
import type { Checkpoint } from '../../model/types.js';
import { readManifest } from '../install/manifest.js';
import type { StreamSettings } from './thread.js';

/** Returns no drives unless the checkpoint is a streaming install. */
export async function streamDrives({ root, config }: Checkpoint): Promise<Drive[]> {
  const manifest = readManifest(root);
  if (manifest?.installed !== 'stream') return [];
  const [{ fileUrl, hubEndpoint }, { KeptExperts, locateRemoteExperts, removeAbandonedExperts }] = await Promise.all([
    import('../hub/client.js'),
    import('./install.js'),
  ]);
  removeAbandonedExperts(root);
  const geometry = expertGeometry(config);
  const endpoint = hubEndpoint(manifest.endpoint);
  const experts = await locateRemoteExperts(root, manifest, config);
  const kept = new KeptExperts(root, geometry, manifest.keepBytes ?? 0);
  const holder: Holder = {
    verified: false,
    aligned: false,
    locate(layer, expert) {
      const { shard, offset } = experts[expertIndex(geometry, layer, expert)];
      return [{ firstBlock: 0, blocks: BLOCKS_PER_EXPERT, file: fileUrl(endpoint, manifest, shard.name), offset }];
    },
  };
  const settings: StreamSettings = new Map(
    manifest.files.map(({ name, bytes }) => [fileUrl(endpoint, manifest, name), bytes]),
  );
  return [
    { path: kept.folder.folder, holder: kept.folder },
    {
      path: endpoint,
      holder,
      reserve: true,
      thread: { module: 'setup/stream/thread.js', settings },
      keep: (layer, expert, pieces) => kept.keep(layer, expert, pieces),
    },
  ];
}
