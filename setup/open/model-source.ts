// Finds the model that the options name, and the drives that hold its experts.
import type { ModelSource } from '../../coordinator/model-source.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { openInt8Spine } from '../../model/int8-spine.js';
import { readStopIds } from '../../model/stop-ids.js';
import type { Checkpoint, Spine } from '../../model/types.js';
import { heatProfilePath } from '../../placement/planner/heat-profile.js';
import { UserError } from '../../support/errors.js';
import { deltafinHome } from '../../support/home.js';
import { findSpineCopies } from '../spine/spine-copies.js';
import { findDraftModels } from './drafters.js';
import { openExpertSources } from './expert-sources.js';
import { resolveInstall } from './resolve.js';

function chooseSpine(checkpoint: Checkpoint, format: EngineOptions['spine']): Spine {
  const spine = format === 'int8' ? openInt8Spine(checkpoint, deltafinHome()) : checkpoint.spine;
  if (spine) return spine;
  throw new UserError(`${checkpoint.root} has no int8 spine yet; make it with "deltafin convert-spine-int8"`);
}

export async function openModelSource(
  options: EngineOptions,
  onWarning: (message: string) => void,
): Promise<ModelSource> {
  const { root, placement } = resolveInstall(options);
  const checkpoint = await openCheckpoint(root);
  const spine = chooseSpine(checkpoint, options.spine);
  const experts = await openExpertSources({ checkpoint, placement, drives: options.drives, onWarning });
  return {
    checkpoint,
    spine,
    async openPackedSpine(onProgress, warn) {
      const { openPackedSpine } = await import('../spine/packed-copy.js');
      return openPackedSpine(checkpoint, { onProgress, onWarning: warn });
    },
    spineCopies: (streamed) => findSpineCopies(streamed, experts.paths, expertGeometry(checkpoint.config).blockBytes),
    stopIds: readStopIds(checkpoint.root),
    experts,
    findDraftModels: (wanted, warn) => findDraftModels(checkpoint, wanted, warn),
    heatProfile: heatProfilePath(checkpoint.identity),
  };
}
