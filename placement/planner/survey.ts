// Finds out what a drive holds before it is planned. It needs the model's weights only to look into a copy.
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Holder } from '../../drive-workers/holder.js';
import { Unreachable } from '../../drive-workers/sources/read-location.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { messageOf, UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { listFolder, modelFolder } from '../../model/layout.js';
import { BinFolder, EXPERTS_FOLDER } from '../store/bin-folder.js';
import { heldBy } from '../store/block-reader.js';
import { ALL_BLOCKS, type BlockSet } from './block-set.js';
import { openCopy } from '../store/copies.js';
import type { DriveSpec } from './drive-spec.js';
import type { PlanDrive } from './plan.js';
import { findStore, refuseOtherModel, Store } from '../store/store.js';

export interface Survey {
  readonly kind: PlanDrive['kind'];
  readonly storeId?: string;
  /** Whether its store is packed, or is being packed. Undefined if it has no store. */
  readonly isPacked?: boolean;
  readonly holder?: Holder;
  readonly held: (layer: number, expert: number) => BlockSet;
}

export interface SurveyContext {
  readonly modelRoot: string;
  readonly geometry: ExpertGeometry;
  /** Treats every drive as room for a store, whatever else it holds. */
  readonly storesOnly?: boolean;
  readonly onWarning: (message: string) => void;
}

const copyOf = (holder: Holder): Survey => ({ kind: 'copy', holder, held: (...id) => heldBy(holder, ...id) });

async function surveyStore({ location, isUrl }: DriveSpec, geometry: ExpertGeometry): Promise<Survey | undefined> {
  const found = await findStore(location);
  if (!found) return undefined;
  refuseOtherModel(found, { geometry });
  const store = await Store.open(found);
  return {
    kind: isUrl ? 'copy' : 'store',
    storeId: found.manifest.id,
    isPacked: found.manifest.packed || store.packed,
    holder: store,
    held: (...id) => store.held(...id),
  };
}

function assumeWhole({ location }: DriveSpec, why: string, { onWarning }: SurveyContext): Survey {
  onWarning(`taking drive ${location} to hold every expert, since ${why}`);
  return { kind: 'copy', held: () => ALL_BLOCKS };
}

async function surveyCopy(spec: DriveSpec, context: SurveyContext): Promise<Survey> {
  const checkpoint = await openCheckpoint(context.modelRoot).catch(() => undefined);
  if (!checkpoint) return assumeWhole(spec, `${context.modelRoot} has no weights to compare it with`, context);
  return copyOf((await openCopy(spec, checkpoint, context.onWarning)).holder);
}

async function surveyUrl(spec: DriveSpec, context: SurveyContext): Promise<Survey> {
  if (context.storesOnly) throw new UserError(`drive ${spec.location} is a URL, which cannot be written to`);
  try {
    return (await surveyStore(spec, context.geometry)) ?? (await surveyCopy(spec, context));
  } catch (error) {
    if (!(error instanceof Unreachable) || spec.rate === undefined) throw error;
    return assumeWhole(spec, `it does not answer (${messageOf(error)})`, context);
  }
}

export async function surveyDrive(spec: DriveSpec, context: SurveyContext): Promise<Survey> {
  if (spec.isUrl) return surveyUrl(spec, context);
  const { location } = spec;
  const empty: Survey = { kind: 'store', held: () => 0n };
  if (!existsSync(location)) return empty;
  if (!statSync(location).isDirectory()) throw new UserError(`drive ${location} is a file; give a folder`);
  const store = await surveyStore(spec, context.geometry);
  if (store || context.storesOnly) return store ?? empty;
  if (listFolder(modelFolder(location)).some((name) => /^model-\d+-of-\d+\.safetensors$/.test(name))) {
    return surveyCopy(spec, context);
  }
  const folders = [location, join(location, EXPERTS_FOLDER)].map((folder) => new BinFolder(folder, context.geometry));
  const files = folders.find(({ size }) => size > 0);
  return files ? copyOf(files) : empty;
}
