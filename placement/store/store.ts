// Finds and opens one drive's store: store.json, and an index and a data file for each layer. No name needs a folder
// listing, so a store opens from a URL as it does from a path.
import pLimit from 'p-limit';
import { z } from 'zod';
import type { BlockRun, Holder } from '../../drive-workers/holder.js';
import { readLocation } from '../../drive-workers/sources/read-location.js';
import { messageOf, UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { checkSchema, decodeText } from '../../support/text-file.js';
import type { BlockSet } from '../planner/block-set.js';
import { driveIdSchema, geometryJson, geometrySchema, isSameGeometry } from '../planner/plan-file.js';
import { expertCount, routedLayers } from '../planner/plan.js';
import { runsOf } from './extent.js';
import { HEADER_BYTES, indexFileName, LayerIndex, parseHeader, RECORD_BYTES } from './layer-index.js';

/** Spotlight skips folders named so; it would otherwise read every file as it is written. */
export const STORE_FOLDER = 'deltafin-store.noindex';
export const MANIFEST_FILE = 'store.json';

const FORMAT = 'deltafin-store';
/** A store is version 1 unless it may hold packed layers, which a reader of version 1 would take for damaged ones. */
const PACKED_VERSION = 2;
const MAX_MANIFEST_BYTES = 2 ** 20;
const MAX_INDEX_BYTES = 2 ** 28;
const PARALLEL_INDEX_READS = 8;

const manifestSchema = z.object({
  id: driveIdSchema,
  /** The checkpoint's identity; absent while the download that fills the store has yet to bring the spine. */
  model: z.string().optional(),
  /** The repository and revision that a download into this store fetches. */
  origin: z.string().optional(),
  geometry: geometrySchema,
  /** Whether every scale block that can be recoded has been. */
  scale4: z.boolean().default(false),
  /** Whether any layer may be packed. */
  packed: z.boolean().default(false),
  /** The drives of the last applied plan, and of one being applied. Blocks that this store lacks are found there. */
  peers: z.array(z.string()).default([]),
  /** The stores that were last written together with this one. One that cannot be found is unmounted, not new. */
  peer_ids: z.array(driveIdSchema).default([]),
});

export type StoreManifest = z.output<typeof manifestSchema>;

export class DamagedManifest extends UserError {
  constructor(folder: string, cause = '') {
    super(
      `${folder}/${MANIFEST_FILE} is damaged${cause}; "deltafin placement verify --repair" mends it, given its plan`,
    );
  }
}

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
  /** The plan is a finished install's, so those of its stores that `apply` made, which have no origin, are its own. */
  readonly isInstalled?: boolean;
}

export function manifestText({ geometry, packed, ...fields }: StoreManifest): string {
  const version = packed ? { version: PACKED_VERSION, packed } : { version: 1 };
  return `${JSON.stringify({ format: FORMAT, ...version, ...fields, geometry: geometryJson(geometry) }, null, 2)}\n`;
}

export const newManifest = (id: string, { geometry, identity, origin }: ExpectedModel): StoreManifest => ({
  id,
  model: identity,
  origin,
  geometry,
  scale4: false,
  packed: false,
  peers: [],
  peer_ids: [],
});

/** The bytes that a store needs besides its blocks: store.json and the indexes. */
export const storeOverhead = (geometry: ExpertGeometry): number =>
  4096 + geometry.layers * HEADER_BYTES + expertCount(geometry) * RECORD_BYTES;

/** A drive may be named by its store's own folder, or by the one around it. */
export const storeFolderIn = (location: string): string =>
  location.endsWith(`/${STORE_FOLDER}`) ? location : `${location.replace(/\/$/, '')}/${STORE_FOLDER}`;

function parseObject(bytes: Buffer): { format?: unknown; version?: unknown } | undefined {
  try {
    const value: unknown = JSON.parse(decodeText(bytes));
    return typeof value === 'object' && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

function checkManifest(folder: string, json: { version?: unknown }): StoreManifest {
  if (typeof json.version === 'number' && json.version > PACKED_VERSION) {
    throw new UserError(`${folder} is a version ${json.version} store; upgrade deltafin to read it`);
  }
  try {
    return checkSchema(MANIFEST_FILE, json, manifestSchema);
  } catch (error) {
    throw new DamagedManifest(folder, ` (${messageOf(error).replace(`${MANIFEST_FILE}: `, '')})`);
  }
}

export async function findStore(location: string): Promise<FoundStore | undefined> {
  // The location itself is tried too, since a store's files may have been uploaded or moved without their folder.
  for (const folder of new Set([storeFolderIn(location), location])) {
    const bytes = await readLocation(`${folder}/${MANIFEST_FILE}`, MAX_MANIFEST_BYTES);
    if (!bytes) continue;
    const json = parseObject(bytes);
    if (json?.format === FORMAT) return { folder, manifest: checkManifest(folder, json) };
    if (folder === storeFolderIn(location) && !/^\s*</.test(decodeText(bytes))) throw new DamagedManifest(folder);
  }
  return undefined;
}

export function refuseOtherModel({ folder, manifest }: FoundStore, expected: ExpectedModel): void {
  const { geometry, identity, origin, isInstalled } = expected;
  if (identity !== undefined && manifest.model === undefined && isSameGeometry(manifest.geometry, geometry)) {
    throw new UserError(`the download into ${folder} is unfinished; run "deltafin setup" again to resume it`);
  }
  const isOther =
    !isSameGeometry(manifest.geometry, geometry) ||
    (identity !== undefined && identity !== manifest.model) ||
    (origin !== undefined && origin !== (manifest.origin ?? (isInstalled && origin)));
  if (!isOther) return;
  throw new UserError(
    `${folder} is another model’s store; use another folder, or, if only its ${MANIFEST_FILE} is wrong, ` +
      'delete that one file and run "deltafin placement verify --repair"',
  );
}

export const readIndexFile = (folder: string, layer: number): Promise<Buffer | undefined> =>
  readLocation(`${folder}/${indexFileName(layer)}`, MAX_INDEX_BYTES);

/** `foreign` is an undamaged index of another store or layer. Undefined is none, or one with a damaged header. */
async function readLayerIndex(found: FoundStore, layer: number): Promise<LayerIndex | 'foreign' | undefined> {
  const { id, geometry } = found.manifest;
  const file = await readIndexFile(found.folder, layer);
  const header = file && parseHeader(file);
  if (!header) return undefined;
  const isOwn = header.storeId === id && header.layer === layer;
  return isOwn ? new LayerIndex(header, geometry.expertsPerLayer, file) : 'foreign';
}

export class Store implements Holder {
  readonly verified = true;
  readonly indexes = new Map<number, LayerIndex>();
  /** The layers whose index belongs to another store or layer. They are not believed. */
  readonly foreignLayers: number[] = [];
  readonly #refreshing = new Set<number>();

  private constructor(readonly found: FoundStore) {}

  /** With `onlyLayer`, it reads that layer's index alone. */
  static async open(found: FoundStore, onlyLayer?: number): Promise<Store> {
    const layers = onlyLayer === undefined ? routedLayers(found.manifest.geometry) : [onlyLayer];
    const store = new Store(found);
    await pLimit(PARALLEL_INDEX_READS).map(layers, async (layer) => {
      const index = await readLayerIndex(found, layer);
      if (index === 'foreign') store.foreignLayers.push(layer);
      else if (index) store.indexes.set(layer, index);
    });
    if (onlyLayer === undefined && store.indexes.size === 0 && store.foreignLayers.length > 0) {
      throw new DamagedManifest(found.folder, ' (its id is not that of the indexes)');
    }
    return store;
  }

  get packed(): boolean {
    return [...this.indexes.values()].some(({ header }) => header.isPacked);
  }

  /** Packed blocks start anywhere. */
  get aligned(): boolean {
    return !this.packed;
  }

  held(layer: number, expert: number): BlockSet {
    return this.indexes.get(layer)?.held(expert) ?? 0n;
  }

  locate(layer: number, expert: number): BlockRun[] {
    const index = this.indexes.get(layer);
    return index ? locateIn(this.found, index, expert) : [];
  }

  /** Follows a rewrite of the layer by a writer that could not know of this reader, as one behind a URL cannot. */
  async refresh(layer: number): Promise<void> {
    if (this.#refreshing.has(layer)) return;
    this.#refreshing.add(layer);
    const index = await readLayerIndex(this.found, layer).catch(() => undefined);
    this.#refreshing.delete(layer);
    // A reader that started on raw layers has made no room for packed ones.
    if (index instanceof LayerIndex && (this.packed || !index.header.isPacked)) this.indexes.set(layer, index);
  }
}

export function locateIn({ folder, manifest }: FoundStore, index: LayerIndex, expert: number): BlockRun[] {
  const file = `${folder}/${index.dataFileName}`;
  const runs = index.extents(expert).flatMap((extent) => runsOf(extent, file, manifest.geometry.blockBytes));
  return runs.sort((a, b) => a.firstBlock - b.firstBlock);
}
