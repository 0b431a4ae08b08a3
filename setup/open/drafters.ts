// Finds the drafting models that the options ask for. One that is missing or broken costs a warning, never the run.
import { join } from 'node:path';
import { z } from 'zod';
import { openDrafterCheckpoint, type DrafterCheckpoint } from '../../gpu-worker/models/drafters/checkpoint.js';
import { MAX_CONFIG_BYTES } from '../../model/config.js';
import { messageOf } from '../../support/errors.js';
import { readJsonFile } from '../../support/text-file.js';
import type { Checkpoint } from '../../model/types.js';
import {
  DSPARK,
  findDrafter,
  QWEN_MODELS,
  suitableDrafters,
  type DrafterRelease as Release,
} from '../releases/drafters.js';
import { KIND_NAMES } from '../../coordinator/drafting/types.js';
import type { EngineOptions } from '../../coordinator/types.js';

const RELEASES = { dspark: [DSPARK], qwen: QWEN_MODELS, auto: [DSPARK, ...QWEN_MODELS] };
const INSTALL_COMMANDS = { dspark: 'deltafin setup', qwen: 'deltafin setup-qwen' };

/** deltafin's home serves every model on the machine, so what lies there may be meant for another. */
function isForAnotherModel(release: Release, folder: string, { root, config, isMiniature }: Checkpoint): boolean {
  if (folder === join(root, release.folder)) return false;
  try {
    const json = readJsonFile(join(folder, 'config.json'), z.unknown(), MAX_CONFIG_BYTES);
    // Qwen suits any model, but is a hundred times the miniature's size.
    return !release.schemaFor(config).safeParse(json).success || (isMiniature && release !== DSPARK);
  } catch {
    return false;
  }
}

function installedFolders(draft: keyof typeof RELEASES, checkpoint: Checkpoint): string[] {
  return suitableDrafters(RELEASES[draft], checkpoint.config).flatMap((release) => {
    const folder = findDrafter(release, checkpoint.root);
    return !folder || (draft === 'auto' && isForAnotherModel(release, folder, checkpoint)) ? [] : folder;
  });
}

export async function findDraftModels(
  checkpoint: Checkpoint,
  { draft = 'auto', draftModel }: EngineOptions,
  onWarning: (message: string) => void,
): Promise<DrafterCheckpoint[]> {
  if (draft === 'off' || draft === 'ngram') return [];
  if (draft === 'dspark' && checkpoint.config.indexer) {
    onWarning('DSpark is made for Kimi K3, not K3.1, so nothing is drafted; leave out --draft');
    return [];
  }
  const folders = draftModel === undefined ? installedFolders(draft, checkpoint) : [draftModel];
  if (folders.length === 0 && draft !== 'auto') {
    onWarning(
      `${KIND_NAMES[draft]} is not installed, so nothing is drafted; run "${INSTALL_COMMANDS[draft]}" or give --draft-model`,
    );
  }
  const models: DrafterCheckpoint[] = [];
  for (const folder of folders) {
    try {
      const model = await openDrafterCheckpoint(folder, checkpoint.config);
      if (draft === 'auto' || draft === model.kind) models.push(model);
      else onWarning(`${folder} holds ${KIND_NAMES[model.kind]}, not ${KIND_NAMES[draft]}; going on without it`);
    } catch (error) {
      onWarning(`going on without the drafter: ${messageOf(error)}`);
    }
  }
  return models;
}
