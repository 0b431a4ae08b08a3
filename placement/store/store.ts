// Finds and opens one drive's store: store.json, and an index and a data file for each layer. No name needs a folder
// listing, so a store opens from a URL as it does from a path.
import pLimit from 'p-limit';
import { z } from 'zod';
import type { BlockRun, Holder } from '../../drive-workers/holder.js';
import { readLocation } from '../../drive-workers/sources/read-location.js';
import { UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { checkSchema, decodeText } from '../../support/text-file.js';
import type { BlockSet } from '../planner/block-set.js';
import { driveIdSchema, geometryJson, geometrySchema, isSameGeometry } from '../planner/plan-file.js';
import { expertCount, routedLayers } from '../planner/plan.js';
import { runsOf } from './extent.js';
import { HEADER_BYTES, indexFileName, LayerIndex, RECORD_BYTES, type IndexOwner } from './layer-index.js';

/** Spotlight skips folders named so; it would otherwise read every file as it is written. */
export const STORE_FOLDER = 'deltafin-store.noindex';
export const MANIFEST_FILE = 'store.json';

const FORMAT = 'deltafin-store';
const VERSION = 1;
const MAX_MANIFEST_BYTES = 2 ** 20;
const MAX_INDEX_BYTES = 2 ** 28;
const PARALLEL_INDEX_READS = 8;

const manifestSchema = z.object({
  format: z.literal(FORMAT),
  version: z.literal(VERSION, 'this deltafin reads version 1 only; upgrade it'),
  id: driveIdSchema,
  /** The checkpoint's identity; absent while the download that fills the store has yet to bring the spine. */
  model: z.string().optional(),
  /** The repository and revision that a download into this store fetches. */
  origin: z.string().optional(),
  geometry: geometrySchema,
  /** Whether every scale block that can be recoded has been. */
  scale4: z.boolean().default(false),
  /** The drives of the last applied plan. The next `apply` can copy from them. */
  peers: z.array(z.string()).default([]),
});

export type StoreManifest = Omit<z.output<typeof manifestSchema>, 'format' | 'version'>;

export class DamagedManifest extends UserError {}

export interface FoundStore {
  /** The path or URL that holds store.json. */
  readonly folder: string;
  readonly manifest: StoreManifest;
}

/** The model that a store must belong to. Without an identity or an origin, only the shape is compared. */
export interface ExpectedModel {
  readonly geometry: ExpertGeometry;
  readonly identity?: string;
  readonly origin?: string;
}

export const manifestText = (manifest: StoreManifest): string =>
  `${JSON.stringify({ format: FORMAT, version: VERSION, ...manifest, geometry: geometryJson(manifest.geometry) }, null, 2)}\n`;

/** The bytes that a store needs besides its blocks: store.json and the indexes. */
export const storeOverhead = (geometry: ExpertGeometry): number =>
  4096 + geometry.layers * HEADER_BYTES + expertCount(geometry) * RECORD_BYTES;

/** A drive may be named by its store's own folder, or by the one around it. */
export const storeFolderIn = (location: string): string =>
  location.endsWith(`/${STORE_FOLDER}`) ? location : `${location.replace(/\/$/, '')}/${STORE_FOLDER}`;

function parseObject(bytes: Buffer): { format?: unknown } | undefined {
  try {
    const value: unknown = JSON.parse(decodeText(bytes));
    return typeof value === 'object' && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

export async function findStore(location: string): Promise<FoundStore | undefined> {
  // The location itself is tried too, since a store's files may have been uploaded or moved without their folder.
  for (const folder of new Set([storeFolderIn(location), location])) {
    const file = `${folder}/${MANIFEST_FILE}`;
    const bytes = await readLocation(file, MAX_MANIFEST_BYTES);
    if (!bytes) continue;
    const json = parseObject(bytes);
    if (json?.format === FORMAT) return { folder, manifest: checkSchema(file, json, manifestSchema) };
    if (folder === storeFolderIn(location) && !/^\s*</.test(decodeText(bytes))) {
      throw new DamagedManifest(`${file} is damaged; "deltafin placement verify --repair" mends it, given its plan`);
    }
  }
  return undefined;
}

export function refuseOtherModel(
  { folder, manifest }: FoundStore,
  { geometry, identity, origin }: ExpectedModel,
): void {
  if (identity !== undefined && manifest.model === undefined && isSameGeometry(manifest.geometry, geometry)) {
    throw new UserError(`the download into ${folder} is unfinished; run "deltafin setup" again to resume it`);
  }
  const isOther =
    !isSameGeometry(manifest.geometry, geometry) ||
    (identity !== undefined && identity !== manifest.model) ||
    (origin !== undefined && origin !== manifest.origin);
  if (isOther) throw new UserError(`${folder} is another model’s store; use another folder, or delete that one`);
}

export const indexOwner = ({ id, geometry }: StoreManifest, layer: number): IndexOwner => ({
  storeId: id,
  layer,
  experts: geometry.expertsPerLayer,
});

/** Undefined when the layer has no index, or one that cannot be trusted. */
export async function readLayerIndex({ folder, manifest }: FoundStore, layer: number): Promise<LayerIndex | undefined> {
  const bytes = await readLocation(`${folder}/${indexFileName(layer)}`, MAX_INDEX_BYTES);
  return bytes && LayerIndex.parse(indexOwner(manifest, layer), bytes);
}

export class Store implements Holder {
  readonly verified = true;
  readonly aligned = true;

  private constructor(
    readonly folder: string,
    readonly geometry: ExpertGeometry,
    readonly indexes: ReadonlyMap<number, LayerIndex>,
  ) {}

  static async open(found: FoundStore): Promise<Store> {
    const { geometry } = found.manifest;
    const indexes = await pLimit(PARALLEL_INDEX_READS).map(routedLayers(geometry), (layer) =>
      readLayerIndex(found, layer),
    );
    const present = indexes.filter((index) => index !== undefined);
    return new Store(found.folder, geometry, new Map(present.map((index) => [index.owner.layer, index])));
  }

  held(layer: number, expert: number): BlockSet {
    return this.indexes.get(layer)?.held(expert) ?? 0n;
  }

  locate(layer: number, expert: number): BlockRun[] {
    const index = this.indexes.get(layer);
    if (!index) return [];
    const file = `${this.folder}/${index.dataFileName}`;
    const runs = index.extents(expert).flatMap((extent) => runsOf(extent, file, this.geometry.blockBytes));
    return runs.sort((a, b) => a.firstBlock - b.firstBlock);
  }
}
