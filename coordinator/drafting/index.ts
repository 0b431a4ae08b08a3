// Sets drafting up in the engine's two steps: what it needs of the memory plan, then loading.
import type { Remote } from '../../gpu-worker/channel.js';
import type { DrafterCheckpoint } from '../../gpu-worker/models/drafters/checkpoint.js';
import { BLOCK_ROWS, CONTEXT_PROJECTION, dsparkCacheWidths } from '../../gpu-worker/models/dspark/config.js';
import { drafterBytes } from '../../gpu-worker/models/drafters/footprint.js';
import type { DrafterService, DraftHost } from '../../gpu-worker/models/drafters/service.js';
import { bridgedHistory } from '../../gpu-worker/models/qwen/text-bridge.js';
import { messageOf } from '../../support/errors.js';
import { formatBytes, sum } from '../../support/units.js';
import type { ModelSource } from '../model-source.js';
import type { EngineOptions } from '../types.js';
import { DraftController } from './controller.js';
import { LOOKUP_DRAFTERS } from './ngram.js';
import { KIND_NAMES, type Drafter, type Drafting, type DraftSetup } from './types.js';

export type { Drafting, DraftSetup } from './types.js';

/** The drafts a round that room is held for, unless a width is forced. Each speculative row keeps its inputs to every KDA layer, 14 MB for K3. */
export const MAX_CHOSEN_WIDTH = { few: 31, many: 7 };
/** Past this many sequences, wide journals would take the memory of more sequences, which pays better. */
const FEW_SEQUENCES = 8;

/** Text that a grammar forces goes in as drafts even with no drafter. The sequences share this many rows for it. */
const FORCED_ROWS = { inAll: 32, most: 16, least: 2 };

const forcedTextWidth = ({ sequences }: DraftHost): number =>
  Math.max(FORCED_ROWS.least, Math.min(FORCED_ROWS.most, Math.floor(FORCED_ROWS.inAll / sequences))) - 1;

/** Qwen is sure of its own text, not of K3's: published acceptance in chat is 40% at most. Scoring it is free. */
const QWEN_FIRST_TRUST = 0.2;

interface Choice {
  readonly models: readonly DrafterCheckpoint[];
  readonly usesLookup: boolean;
  readonly forcedWidth: number | undefined;
  readonly host: DraftHost;
  readonly vocabulary: number;
  readonly onWarning: (message: string) => void;
}

const nameOf = ({ kind, folder }: DrafterCheckpoint): string => `${KIND_NAMES[kind]} in ${folder}`;

function maxWidthOf({ models, usesLookup, forcedWidth, host }: Choice): number {
  const chosen = MAX_CHOSEN_WIDTH[host.sequences > FEW_SEQUENCES ? 'many' : 'few'];
  if (usesLookup || models.some(({ kind }) => kind === 'qwen')) return forcedWidth ?? chosen;
  return models.length > 0 ? Math.min(BLOCK_ROWS, forcedWidth ?? Infinity) : 0;
}

async function loadDrafter(
  service: Remote<DrafterService>,
  model: DrafterCheckpoint,
  choice: Choice,
): Promise<Drafter> {
  const handle = await service.load(model, choice.host);
  return {
    name: nameOf(model),
    isCostly: true,
    firstTrust: model.kind === 'qwen' ? QWEN_FIRST_TRUST : 1,
    async propose({ id, ids }, cacheIndex, limits) {
      const history = model.kind === 'qwen' ? bridgedHistory(ids) : ids.slice(-1);
      const proposal = await service.propose(handle, { sequence: id, cacheIndex, history, ...limits });
      if (proposal.ids.some((draft) => draft >= choice.vocabulary))
        throw new Error('the tokenizer does not fit the model');
      return proposal;
    },
  };
}

async function start(service: Remote<DrafterService>, choice: Choice): Promise<Drafting | undefined> {
  const { onWarning } = choice;
  const drafters = choice.usesLookup ? [...LOOKUP_DRAFTERS] : [];
  for (const model of choice.models) {
    try {
      drafters.push(await loadDrafter(service, model, choice));
    } catch (error) {
      onWarning(`${nameOf(model)} could not be loaded (${messageOf(error)}); going on without it`);
    }
  }
  if (drafters.length === 0) return undefined;
  const isForced = choice.forcedWidth !== undefined;
  return new DraftController(drafters, {
    maxWidth: maxWidthOf(choice),
    isForced,
    onWarning,
    clock: () => performance.now() / 1000,
  });
}

function setupOf(choice: Choice): DraftSetup {
  const bytesOf = (model: DrafterCheckpoint): number => drafterBytes(model, choice.host.sequences);
  return {
    needs: {
      bytes: sum(choice.models.map(bytesOf)),
      observerBytes: sum(choice.models.map(({ tensors }) => tensors.get(CONTEXT_PROJECTION)?.bytes ?? 0)),
      drafterCacheWidths: choice.models.flatMap((model) =>
        model.kind === 'dspark' ? dsparkCacheWidths(model.config) : [],
      ),
      maxWidth: Math.max(maxWidthOf(choice), forcedTextWidth(choice.host)),
    },
    widens: choice.usesLookup && choice.forcedWidth === undefined,
    withLess() {
      const largest = choice.models.toSorted((a, b) => bytesOf(a) - bytesOf(b)).at(-1);
      const what = largest ? `${nameOf(largest)} (${formatBytes(bytesOf(largest))})` : 'drafting';
      choice.onWarning(`${what} does not fit in memory; going on without it`);
      return setupOf(
        largest
          ? { ...choice, models: choice.models.filter((model) => model !== largest) }
          : { ...choice, usesLookup: false },
      );
    },
    start: (service) => start(service, choice),
  };
}

export async function findDrafters(
  { checkpoint, findDraftModels }: ModelSource,
  options: EngineOptions,
  onWarning: (message: string) => void,
): Promise<DraftSetup> {
  const draft = options.draftWidth === 0 ? 'off' : (options.draft ?? 'auto');
  const found = (await findDraftModels?.({ ...options, draft }, onWarning)) ?? [];
  // Qwen needs half a gigabyte for each sequence, so a plan for many takes it only when it is asked for by name.
  const takesQwen = !options.throughput || draft === 'qwen';
  return setupOf({
    models: found.filter(({ kind }) => kind !== 'qwen' || takesQwen),
    usesLookup: draft === 'auto' || draft === 'ngram',
    forcedWidth: options.draftWidth,
    host: { modelRoot: checkpoint.root, sequences: options.parallel ?? 1 },
    vocabulary: checkpoint.config.vocabulary,
    onWarning,
  });
}
