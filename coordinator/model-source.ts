// What an engine runs: a model's weights, and the drives that hold its experts.
import type { ExpertSources } from '../drive-workers/expert-supply.js';
import type { SpineCopy } from '../drive-workers/holder.js';
import type { DrafterCheckpoint } from '../gpu-worker/models/drafters/checkpoint.js';
import type { Routes } from '../gpu-worker/models/k3/pass.js';
import type { Checkpoint, Spine } from '../model/types.js';
import type { DraftSetup } from './drafting/index.js';
import type { EngineOptions } from './types.js';

/** setup/open/ makes one from an install, and a benchmark can make its own. */
export interface ModelSource {
  readonly checkpoint: Checkpoint;
  /** The checkpoint's own spine, or its int8 form. */
  readonly spine: Spine;
  /** Gives `spine` with the packed form of its matrices, packing them first if need be. Called only if the plan packs. */
  readonly openPackedSpine?: (
    onProgress: ((packedBytes: number, totalBytes: number) => void) | undefined,
    onWarning: (message: string) => void,
  ) => Promise<Spine>;
  /** The drives that streamed layers of that spine are read from. Default: where each tensor's location says. */
  readonly spineCopies?: (spine: Spine) => Promise<readonly SpineCopy[]>;
  readonly stopIds: readonly number[];
  readonly experts: ExpertSources;
  readonly heatProfile?: string;
  /** Opens the installed drafting models that the options ask for. */
  readonly findDraftModels?: (
    options: EngineOptions,
    onWarning: (message: string) => void,
  ) => Promise<DrafterCheckpoint[]>;
  /** Replaces the drafters that the options name. */
  readonly drafters?: DraftSetup;
  /** Sees, and may change, each layer's routes before any expert is fetched. */
  readonly onRoutes?: (layer: number, routes: Routes) => void;
}

export const MINIATURE_NOTICE =
  'this is k3-mini, a miniature stand-in with none of Kimi K3’s weights; run "deltafin setup" to get Kimi K3';
