// Takes a download's experts into the stores of a plan. They go in as released, and a layer is packed only when the
// shards that hold it have matched their hashes. Bytes that would replace stored ones wait in a file until then too.
import { existsSync, readdirSync, rmdirSync } from 'node:fs';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import type { PlacementWriter } from '../../placement/store/placement-writer.js';
import { mkdirWithParents } from '../../support/files.js';
import type { StoredExpert } from '../check/hash-thread.js';
import { writeWhole } from '../hub/part-file.js';
import type { ExpertHome } from './destinations.js';
import { folderHome } from './expert-homes.js';
import { stagingFolder } from './layout.js';

export function storeHome(
  root: string,
  planFile: string,
  geometry: ExpertGeometry,
  writer: PlacementWriter,
): ExpertHome {
  const kept = folderHome(root, geometry);
  const stagedFile = (layer: number, expert: number): string => join(stagingFolder(root), `L${layer}-E${expert}.bin`);
  /** For each layer, the experts whose shard has been checked. */
  const checked = new Map<number, Set<number>>();
  const settling: Promise<void>[] = [];

  function find(layer: number, expert: number): StoredExpert | undefined {
    const staged = stagedFile(layer, expert);
    if (existsSync(staged)) return { layer, expert, staged };
    return writer.has(layer, expert) ? { layer, expert } : undefined;
  }

  return {
    planFile,
    find,
    findCopy: (layer, expert) => kept.find(layer, expert),
    async prepare(experts) {
      // Layers that wait to be packed take their raw size, so the download may not run far ahead of the packing.
      await settling.at(-2);
      for (const { layer, expert } of experts) await writer.completeFromStores(layer, expert);
    },
    async write(layer, expert, bytes) {
      if (writer.takesUnchanged(layer, expert, bytes)) {
        await writer.write(layer, expert, bytes);
        await rm(stagedFile(layer, expert), { force: true });
      } else {
        mkdirWithParents(stagingFolder(root));
        await writeWhole(stagedFile(layer, expert), [bytes]);
      }
    },
    async commit(experts) {
      for (const { layer, expert } of experts) {
        const staged = find(layer, expert)?.staged;
        if (staged !== undefined) {
          await writer.write(layer, expert, await readFile(staged));
          await writer.sync();
          await rm(staged);
        }
        const ofLayer = (checked.get(layer) ?? new Set<number>()).add(expert);
        checked.set(layer, ofLayer);
        if (ofLayer.size < geometry.expertsPerLayer) continue;
        settling.push(writer.settle(layer));
        await settling.at(-1);
      }
    },
  };
}

export function removeEmptyStaging(root: string): void {
  const folder = stagingFolder(root);
  if (existsSync(folder) && readdirSync(folder).length === 0) rmdirSync(folder);
}
