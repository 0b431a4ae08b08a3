// Finds the model that the options name, and the drives that hold its experts.
import type { ModelSource } from '../../coordinator/model-source.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { openInt8Spine } from '../../model/int8-spine.js';
import { readStopIds } from '../../model/stop-ids.js';
import type { Checkpoint, Spine } from '../../model/types.js';
import { heatProfilePath } from '../../placement/planner/heat-profile.js';
import { UserError } from '../../support/errors.js';
import { deltafinHome } from '../../support/home.js';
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
  return {
    checkpoint,
    spine: chooseSpine(checkpoint, options.spine),
    stopIds: readStopIds(checkpoint.root),
    experts: await openExpertSources({ checkpoint, placement, drives: options.drives, onWarning }),
    findDraftModels: (wanted, warn) => findDraftModels(checkpoint, wanted, warn),
    heatProfile: heatProfilePath(checkpoint.identity),
  };
}
