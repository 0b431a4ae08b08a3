// Takes the experts of a scattered shard into upstream's folder of one file for each.
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { mkdirWithParents } from '../../support/files.js';
import { BinFolder } from '../../placement/store/bin-folder.js';
import { variableFolders } from '../../placement/store/copies.js';
import { everyExpert } from '../../placement/planner/plan.js';
import type { ExpertHome } from './destinations.js';
import { writeWhole } from '../hub/part-file.js';
import { expertsFolder } from '../stream/install.js';

/** Counts the fork's extra folders as holders, but writes only to the root's own. */
export function folderHome(root: string, geometry: ExpertGeometry): ExpertHome<string> {
  const own = new BinFolder(expertsFolder(root), geometry);
  const folders = [own, ...variableFolders().map((folder) => new BinFolder(folder, geometry))];
  return {
    find: (layer, expert) => folders.find((folder) => folder.has(layer, expert))?.fileOf(layer, expert),
    async write(layer, expert, bytes) {
      mkdirWithParents(expertsFolder(root));
      await writeWhole(own.fileOf(layer, expert), [bytes]);
      own.add(layer, expert);
    },
  };
}

export function countHeldExperts(root: string, geometry: ExpertGeometry): number {
  const home = folderHome(root, geometry);
  return [...everyExpert(geometry)].filter(([layer, expert]) => home.find(layer, expert)).length;
}
