// Finds the published hash of every file of an install, and where that file's bytes lie now.
import { existsSync, lstatSync, readlinkSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { messageOf, UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { listFolder, metadataFolder } from '../../model/layout.js';
import type { Checkpoint } from '../../model/types.js';
import { formatBytes, sum } from '../../support/units.js';
import type { DrafterRelease } from '../releases/drafters.js';
import { withInstallLock } from '../../support/lock.js';
import { currentPlanFile } from '../install/current-plan.js';
import { folderHome } from '../install/expert-homes.js';
import type { Finding } from './finding.js';
import type { HashTask } from './hash-thread.js';
import { withHasher } from './hasher.js';
import { isKimiK3, K3_FILES, wantedFiles } from '../releases/kimi-k3.js';
import { headerPath, sizeOf } from '../install/layout.js';
import { isHash, isShard, readManifest, writeManifest, type ReleaseFile } from '../install/manifest.js';
import { isExpert, mapShard, releaseHeader } from '../releases/shard-map.js';

export type HashProgress = (doneBytes: number, totalBytes: number) => void;

/** `segments` is absent where some of the file's bytes are not on this machine. */
type FileCheck = Omit<HashTask, 'segments'> & Partial<HashTask>;

/** The Hugging Face cache names each blob after its hash. */
function filesLinkedToBlobs(folder: string): ReleaseFile[] {
  return listFolder(folder).flatMap((name) => {
    const path = join(folder, name);
    const hash = lstatSync(path).isSymbolicLink() ? basename(readlinkSync(path)) : '';
    return isHash(hash) ? [{ name, hash, bytes: sizeOf(path) ?? 0 }] : [];
  });
}

export async function modelHashTasks(checkpoint: Checkpoint): Promise<FileCheck[]> {
  const { root, config } = checkpoint;
  const manifest = readManifest(root);
  const linked = filesLinkedToBlobs(root);
  const geometry = expertGeometry(config);
  const layout = manifest?.installed ?? (checkpoint.locateExpert(geometry.firstLayer, 0) ? 'shards' : 'experts');
  const files = manifest?.files ?? (linked.length > 0 || !isKimiK3(config) ? linked : K3_FILES);
  const home = folderHome(root, geometry);
  const planFile = layout === 'drives' ? currentPlanFile(root) : undefined;

  async function checkOf(file: ReleaseFile): Promise<FileCheck> {
    if (!isShard(file) || layout === 'shards') return { file, segments: [join(metadataFolder(root), file.name)] };
    const kept = headerPath(root, file.name);
    const header = existsSync(kept) ? await readFile(kept) : releaseHeader(config, file.name);
    const parts = mapShard(root, config, file, header).map((part) => {
      if (!isExpert(part)) return part.path;
      return planFile ? part : home.find(part.layer, part.expert);
    });
    const found = parts.filter((part) => part !== undefined);
    const foldedHash = manifest?.foldedHashes?.[file.name];
    return { file, planFile, foldedHash, segments: found.length === parts.length ? [header, ...found] : undefined };
  }

  const checks = [];
  for (const file of wantedFiles(files, layout).filter(({ hash }) => hash)) checks.push(await checkOf(file));
  return checks;
}

export function drafterHashTasks({ weights }: DrafterRelease, folder: string): FileCheck[] {
  const isReleased = sizeOf(join(folder, weights.name)) === weights.bytes;
  return folderHashTasks(folder, isReleased ? [weights] : []);
}

/** The files that the folder's manifest lists, or without one the `known` files. */
export function folderHashTasks(folder: string, known: readonly ReleaseFile[] = []): FileCheck[] {
  const files = readManifest(folder)?.files ?? known;
  return files.filter(({ hash }) => hash).map((file) => ({ file, segments: [join(folder, file.name)] }));
}

export async function checkHashes(
  folder: string,
  checks: readonly FileCheck[],
  fix: string,
  onProgress?: HashProgress,
  onFoldedHash?: (name: string, hash: string) => Promise<void>,
): Promise<Finding[]> {
  if (checks.length === 0) {
    const message = `no published hashes are known for ${folder}`;
    return [{ status: 'warning', message, fix: '"deltafin setup --repair --repo OWNER/NAME" fetches and checks them' }];
  }
  const tasks = checks.filter((check): check is HashTask => check.segments !== undefined);
  const total = sum(tasks.map(({ file }) => file.bytes));
  let done = 0;
  const faults = await withHasher((hash) => {
    const faultOf = async (task: HashTask): Promise<string | undefined> => {
      const { matches, foldedHash } = await hash(task).finally(() => onProgress?.((done += task.file.bytes), total));
      if (!matches) return `${task.file.name} in ${folder} does not match its published hash`;
      if (foldedHash !== undefined) await onFoldedHash?.(task.file.name, foldedHash);
      return undefined;
    };
    return Promise.all(tasks.map((task) => faultOf(task).catch(messageOf)));
  });
  const findings = faults
    .filter((fault) => fault !== undefined)
    .map((message): Finding => ({ status: 'error', message, fix }));
  if (findings.length === 0) {
    findings.push({
      status: 'ok',
      message: `${tasks.length} files in ${folder} (${formatBytes(total)}) match their hashes`,
    });
  }
  if (tasks.length < checks.length) {
    const message = `${checks.length - tasks.length} shards cannot be hashed while some of their experts are missing`;
    findings.push({ status: 'warning', message, fix: '"deltafin setup --full" fetches the rest, and checks them' });
  }
  return findings;
}

/** Before an install's experts are packed, checks each shard that has no folded hash yet, and records one. */
export async function recordFoldedHashes(checkpoint: Checkpoint, onProgress?: HashProgress): Promise<void> {
  const { root } = checkpoint;
  const manifest = readManifest(root);
  const lacksHash = (file: ReleaseFile): boolean =>
    isShard(file) && !!file.hash && !manifest?.foldedHashes?.[file.name];
  if (!manifest || !wantedFiles(manifest.files, 'drives').some(lacksHash)) return;
  const checks = (await modelHashTasks(checkpoint)).filter(({ file }) => lacksHash(file));
  const record = (name: string, hash: string): Promise<void> => {
    manifest.foldedHashes = { ...manifest.foldedHashes, [name]: hash };
    return writeManifest(root, manifest);
  };
  const findings = await withInstallLock(root, () => checkHashes(root, checks, '', onProgress, record));
  const fault = findings.find(({ status }) => status === 'error');
  if (fault)
    throw new UserError(`${fault.message}, so nothing was packed; run: deltafin setup --repair --model-root "${root}"`);
}
