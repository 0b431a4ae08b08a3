// Makes a plan from drives as the user gave them: looks at what they hold, and measures what was not given.
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { UserError } from '../../support/errors.js';
import { formatRate, sum } from '../../support/units.js';
import { isSamePlace } from '../store/copies.js';
import type { DriveSpec } from './drive-spec.js';
import { freeBytes } from '../../support/disk-space.js';
import { areContending, deviceOf, measureDrives, sampleRanges } from './measure.js';
import { choosePacking, type PackingRequest } from './packing-choice.js';
import { effectiveRate, everyExpert, expertCount, layoutFrom, type Plan, type PlanDrive } from './plan.js';
import { planAroundSpine, type SpineRoom } from './spine-room.js';
import { layoutBytes } from './stored-size.js';
import { storeOverhead } from '../store/store.js';
import { surveyDrive, type Survey, type SurveyContext } from './survey.js';

export interface PlanRequest extends SurveyContext, PackingRequest {
  readonly specs: readonly DriveSpec[];
  readonly usage?: Float64Array;
  readonly survive?: number;
  /** Without it, no room is kept for the spine. */
  readonly spine?: SpineRoom;
  /** Lays the stores out anew, where otherwise what they hold stays put. */
  readonly fresh?: boolean;
  /** Room that something else will take on the device that holds `path`. */
  readonly reserve?: { readonly path: string; readonly bytes: number };
}

/** A drive that is filled to the last byte slows down, and stops other programs. */
const USABLE_SHARE = 0.98;
/** Reads of smaller experts show a drive's latency, not its rate. */
const MEASURABLE_BYTES = 1e6;

/** The stores that are on the same file system as each drive, itself included. */
function neighboursOf({ specs }: PlanRequest, surveys: readonly Survey[]): number[][] {
  const devices = specs.map(({ location, isUrl }) => (isUrl ? NaN : deviceOf(location)));
  return devices.map((device) =>
    [...devices.keys()].filter((at) => devices[at] === device && surveys[at].kind === 'store'),
  );
}

function findCapacities(request: PlanRequest, surveys: readonly Survey[], heldBytes: readonly number[]): number[] {
  const { specs, geometry, reserve, spine } = request;
  const owned = heldBytes.map((bytes, drive) =>
    bytes > 0 ? bytes + storeOverhead(geometry) + (spine?.bytesOn(specs[drive].location) ?? 0) : 0,
  );
  const neighbours = neighboursOf(request, surveys);
  return specs.map(({ location, capacity }, drive) => {
    if (surveys[drive].kind === 'copy') return 0;
    if (capacity !== undefined) return capacity;
    const promised = sum(neighbours[drive].map((at) => Math.max(0, (specs[at].capacity ?? 0) - owned[at])));
    const reserved = reserve && deviceOf(reserve.path) === deviceOf(location) ? reserve.bytes : 0;
    const sharers = neighbours[drive].filter((at) => specs[at].capacity === undefined).length;
    // A later plan rewrites one layer's file at a time, and needs the room for it.
    const scratch = geometry.expertsPerLayer * geometry.expertBytes;
    const share = (freeBytes(location) * USABLE_SHARE - promised - reserved) / sharers - scratch;
    return owned[drive] + Math.max(0, Math.floor(share));
  });
}

async function findRates({ specs, geometry, onWarning }: PlanRequest, surveys: readonly Survey[]): Promise<number[]> {
  const unknown = [...specs.keys()].filter((drive) => specs[drive].rate === undefined);
  const measured = await measureDrives(
    unknown.map((drive) => {
      const { kind, holder } = surveys[drive];
      const usesOwnData = holder && (kind === 'copy' || geometry.expertBytes >= MEASURABLE_BYTES);
      return { location: specs[drive].location, ranges: usesOwnData ? sampleRanges(holder, geometry) : [] };
    }),
  );
  for (const [at, { doubt, alone }] of measured.entries()) {
    if (doubt === undefined) continue;
    onWarning(
      `drive ${specs[unknown[at]].location} cannot be measured, since ${doubt}; ` +
        `the plan assumes ${formatRate(alone)}, unless you give its rate, like ,rate=7GB/s`,
    );
  }
  const contend = areContending(measured);
  if (contend) {
    const slowed = unknown.filter((_, at) => areContending([measured[at]])).map((drive) => specs[drive].location);
    const [alone, together] = [sum(measured.map((rate) => rate.alone)), sum(measured.map((rate) => rate.together))];
    onWarning(
      `${slowed.join(', ')} share a device or a bus: the drives read ${formatRate(alone)} one by one but ` +
        `${formatRate(together)} together, which the plan goes by`,
    );
  }
  return specs.map(({ rate }, drive) => rate ?? measured[unknown.indexOf(drive)][contend ? 'together' : 'alone']);
}

function warnOfSharedDevices(
  { specs, survive = 0, onWarning }: PlanRequest,
  surveys: readonly Survey[],
  neighbours: number[][],
): void {
  for (const [drive, group] of neighbours.entries()) {
    const { location, capacity } = specs[drive];
    if (surveys[drive].kind === 'copy' && capacity !== undefined) {
      onWarning(`drive ${location} is a copy that is read as it is, so its capacity is not used`);
    }
    if (group.length < 2 || group[0] !== drive) continue;
    const names = group.map((at) => specs[at].location).join(', ');
    if (group.some((at) => specs[at].capacity === undefined)) {
      onWarning(`${names} are on one file system, and share its free space`);
    }
    if (survive > 0 && group.every((at) => existsSync(specs[at].location))) {
      onWarning(`${names} are on one file system, so they will be lost together`);
    }
  }
}

export async function planDrives(request: PlanRequest): Promise<Plan> {
  const { specs, geometry, survive = 0, scale4 = false, fresh } = request;
  for (const [drive, { location }] of specs.entries()) {
    const twin = specs.slice(0, drive).find((other) => isSamePlace(other.location, location));
    if (twin) throw new UserError(`drives ${twin.location} and ${location} are one folder`);
  }
  const surveys = await Promise.all(specs.map((spec) => surveyDrive(spec, request)));
  const experts = [...everyExpert(geometry)];
  const found = layoutFrom(experts.length, (index) => surveys.map(({ held }) => held(...experts[index])));
  warnOfSharedDevices(request, surveys, neighboursOf(request, surveys));
  const capacities = findCapacities(
    request,
    surveys,
    layoutBytes(geometry, found, (drive) => surveys[drive].isPacked ?? false),
  );
  const rates = await findRates(request, surveys);
  const drives = specs.map(({ location, limit }, drive): PlanDrive => {
    const { kind, storeId } = surveys[drive];
    const isOwnId = surveys.findIndex((other) => other.storeId === storeId) === drive;
    const id = (isOwnId ? storeId : undefined) ?? randomBytes(16).toString('hex');
    const hadStore = (kind === 'store' && storeId !== undefined) || undefined;
    return { id, location, kind, rate: rates[drive], limit, capacity: capacities[drive], hadStore };
  });
  const packExperts = (await choosePacking(request, surveys, sum(drives.map(effectiveRate)))) || undefined;
  const copiesOnly = (index: number): bigint[] =>
    found.patterns[found.patternOf[index]].map((set, drive) => (drives[drive].kind === 'copy' ? set : 0n));
  const usage = request.usage?.some((reads) => reads > 0) ? request.usage : undefined;
  const layout = planAroundSpine(request.spine, {
    geometry,
    drives: drives.map((drive) => ({ ...drive, rate: effectiveRate(drive), isFixed: drive.kind === 'copy' })),
    existing: fresh ? layoutFrom(expertCount(geometry), copiesOnly) : found,
    usage,
    survive,
    packExperts,
  });
  return { modelRoot: resolve(request.modelRoot), geometry, drives, survive, scale4, packExperts, usage, ...layout };
}
