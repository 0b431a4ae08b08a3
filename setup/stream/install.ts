// A `--stream` install: where its experts lie on the hub, and the ones that it keeps.
import { readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expertGeometry, expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { mkdirWithParents, withFile } from '../../support/files.js';
import type { K3Config } from '../../model/types.js';
import { BinFolder, EXPERTS_FOLDER } from '../../placement/store/bin-folder.js';
import { expertCount } from '../../placement/planner/plan.js';
import { headerPath } from '../install/layout.js';
import { isShard, type InstallManifest, type ReleaseFile } from '../install/manifest.js';
import { writeWhole } from '../hub/part-file.js';
import { wantedFiles } from '../releases/kimi-k3.js';
import { isExpert, mapShard, type ExpertPart } from '../releases/shard-map.js';

const ABANDONED_MS = 3_600_000;
/** Our temporary files. Upstream's end in plain `.part`, and are not ours to remove. */
const TEMPORARY = /\.bin\.deltafin-\d+\.part$/;

export const expertsFolder = (root: string): string => join(root, EXPERTS_FOLDER);

export interface RemoteExpert extends ExpertPart {
  readonly shard: ReleaseFile;
}

/** Each expert's shard and offset, indexed by `expertIndex`. */
export async function locateRemoteExperts(
  root: string,
  manifest: InstallManifest,
  config: K3Config,
): Promise<RemoteExpert[]> {
  const geometry = expertGeometry(config);
  const experts = new Array<RemoteExpert>(expertCount(geometry));
  for (const shard of wantedFiles(manifest.files, 'stream').filter(isShard)) {
    const header = await withFile(headerPath(root, shard.name), (file) => file.readFile());
    for (const part of mapShard(root, config, shard, header).filter(isExpert)) {
      experts[expertIndex(geometry, part.layer, part.expert)] = { ...part, shard };
    }
  }
  return experts;
}

/**
 * The fetched experts that stay on disk. None is evicted: decoding scans all layers in a cycle, so replacing experts
 * would gain little, and a later `setup --full` would have to fetch them again.
 */
export class KeptExperts {
  readonly folder: BinFolder;
  private readonly arriving = new Set<string>();

  constructor(
    private readonly root: string,
    private readonly geometry: ExpertGeometry,
    private readonly budgetBytes: number,
  ) {
    this.folder = new BinFolder(expertsFolder(root), geometry);
  }

  /** How many more experts the disk budget allows. */
  get room(): number {
    return Math.max(
      0,
      Math.floor(this.budgetBytes / this.geometry.expertBytes) - this.folder.size - this.arriving.size,
    );
  }

  /** Resolves to whether the expert was added. */
  async keep(layer: number, expert: number, pieces: readonly Uint8Array[]): Promise<boolean> {
    const file = this.folder.fileOf(layer, expert);
    if (this.room === 0 || this.folder.has(layer, expert) || this.arriving.has(file)) return false;
    this.arriving.add(file);
    try {
      mkdirWithParents(expertsFolder(this.root));
      await writeWhole(file, pieces, `${file}.deltafin-${process.pid}.part`);
      this.folder.add(layer, expert);
      return true;
    } finally {
      this.arriving.delete(file);
    }
  }
}

/** Removes the half-written experts that killed runs left. In a read-only folder they stay. */
export function removeAbandonedExperts(root: string): void {
  try {
    for (const name of readdirSync(expertsFolder(root)).filter((entry) => TEMPORARY.test(entry))) {
      const file = join(expertsFolder(root), name);
      if (Date.now() - statSync(file).mtimeMs > ABANDONED_MS) rmSync(file);
    }
  } catch {
    return;
  }
}
