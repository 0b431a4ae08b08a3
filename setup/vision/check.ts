// Checks whether a model can take images and, if asked, that the files which `setup` added are as released.
import { join } from 'node:path';
import { metadataFolder } from '../../model/layout.js';
import { findVisionFolder, openVision } from '../../model/vision/checkpoint.js';
import { readTowerConfig } from '../../model/vision/config.js';
import { UserError } from '../../support/errors.js';
import type { Finding } from '../check/finding.js';
import { checkHashes, folderHashTasks, type HashProgress } from '../check/hashes.js';

/** Gives no finding for a model that has no image input. */
export async function checkVision(
  root: string,
  { deep, onProgress }: { readonly deep?: boolean; readonly onProgress?: HashProgress },
): Promise<Finding[]> {
  const added = findVisionFolder(root);
  const fix = `run: deltafin setup --model-root "${root}"`;
  try {
    if (!readTowerConfig(join(added ?? metadataFolder(root), 'config.json'))) return [];
    await openVision(root);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [{ status: 'warning', message: `images are refused: ${error.message.split('; ')[0]}`, fix }];
  }
  const tasks = deep && added ? folderHashTasks(added) : [];
  if (!added || tasks.length === 0) return [{ status: 'ok', message: 'the vision files are there' }];
  return checkHashes(added, tasks, `delete ${added}, then ${fix}`, onProgress);
}
