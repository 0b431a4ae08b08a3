// Decides whether a plan packs its experts, as --pack-experts auto, on or off asks.
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { UserError } from '../../support/errors.js';
import { storedBlockBytes } from './stored-size.js';
import type { Survey } from './survey.js';

export type PackChoice = 'auto' | 'on' | 'off';

export interface PackingRequest {
  readonly geometry: ExpertGeometry;
  readonly scale4?: boolean;
  /** The default is `off`. */
  readonly packExperts?: PackChoice;
  /** For `auto`: the packed bytes a second that the machine can decode. */
  readonly decodeRate?: () => Promise<number>;
}

/** Tiny blocks hardly shrink, since each carries its own code table. */
const WORTHWHILE_RATIO = 0.92;

/** `readRate` is that of all the drives together, in bytes a second. */
export async function choosePacking(
  { geometry, scale4, packExperts: choice = 'off', decodeRate }: PackingRequest,
  surveys: readonly Pick<Survey, 'kind' | 'isPacked'>[],
  readRate: number,
): Promise<boolean> {
  const stores = surveys.filter(({ kind }) => kind === 'store');
  const existing = new Set(stores.flatMap(({ isPacked }) => isPacked ?? []));
  if (choice === 'auto' && existing.size > 1) {
    throw new UserError('some of these stores are packed and some are not; give --pack-experts on or off');
  }
  const mustPack = choice === 'on' || (choice === 'auto' && existing.has(true));
  if (mustPack && scale4) throw new UserError('--scale4 is for stores that are not packed; add --pack-experts off');
  if (choice !== 'auto' || scale4 || existing.size > 0 || stores.length === 0) return mustPack;
  const shrinks = storedBlockBytes({ geometry, packExperts: true }) <= WORTHWHILE_RATIO * geometry.blockBytes;
  return shrinks && decodeRate !== undefined && (await decodeRate()) > readRate;
}
