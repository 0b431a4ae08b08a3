// Divides the model among the devices, and takes from each one's budget what it cannot run its part without.
import { uploadRoomBytes } from '../../gpu-worker/experts/device-experts.js';
import { headBytes, layerCoreBytes, routingBytes } from '../../gpu-worker/models/k3/footprint.js';
import { layerLayouts } from '../../gpu-worker/models/k3/spine-layout.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { Spine } from '../../model/types.js';
import { UserError } from '../../support/errors.js';
import { sum } from '../../support/units.js';
import type { MemoryUse } from '../status.js';
import type { Budget } from './budget.js';
import { Demand } from './demand.js';
import { layerHomes } from './layer-homes.js';
import type { DevicePart, PlanInput } from './plan-input.js';
import { layersByPriority, type LayerSize } from './spine-fit.js';

const GB = 1e9;
const DEVICE_SCRATCH_BYTES = 1 * GB;

export interface DeviceClaims {
  readonly budget: Budget;
  readonly demand: Demand;
  /** Its own, in the order in which they are kept. */
  readonly layers: readonly LayerSize[];
  /** The part of the spine that is on it under any plan. */
  readonly coreBytes: number;
}

export interface Division {
  /** All of them, in the order in which they are kept. */
  readonly layers: readonly LayerSize[];
  readonly deviceOf: readonly number[];
  readonly devices: readonly DeviceClaims[];
}

type Claim = readonly [use: MemoryUse['use'], bytes: number];

function uploadClaims({ config, device, keepsPacked = false }: PlanInput): Claim[] {
  if (device.sharesHostMemory) return [];
  const geometry = expertGeometry(config);
  return [
    ['runtime', Math.min(DEVICE_SCRATCH_BYTES, 0.05 * GB + 64 * geometry.expertBytes)],
    ['slabs', uploadRoomBytes(geometry, keepsPacked)],
  ];
}

export function divideAmong(budgets: readonly Budget[], input: PlanInput, spine: Spine): Division {
  const layouts = layerLayouts(input.config, spine);
  const [layers, cores, head] = [layersByPriority(layouts), layouts.map(layerCoreBytes), headBytes(spine)];
  if (budgets.length > layers.length) {
    throw new UserError(`this model has ${layers.length} layers, too few for ${budgets.length} devices; name fewer`);
  }

  function essentials(part: DevicePart) {
    const demand = new Demand(input, part);
    const coreBytes = (part.isFirst ? head : 0) + sum(part.layers.map((layer) => cores[layer]));
    const claims: Claim[] = [
      ...uploadClaims(input),
      ['spine', coreBytes],
      ['sequences', demand.standingSequenceBytes],
      ['workspace', demand.standingWorkspaceBytes],
      ['drafter', part.isFirst ? input.drafts.bytes : (input.drafts.observerBytes ?? 0)],
    ];
    return { demand, coreBytes, claims, bytes: sum(claims.map(([, bytes]) => bytes)) };
  }

  function homes(): number[] {
    const bare = essentials({ isFirst: false, layers: [] }).bytes;
    return layerHomes({
      layers,
      fixedBytes: layouts.map((_, layer) => essentials({ isFirst: false, layers: [layer] }).bytes - bare),
      lookAheadBytes: Math.max(...layouts.map(routingBytes)),
      rooms: budgets.map(({ left }, device) => left - essentials({ isFirst: device === 0, layers: [] }).bytes),
      kinds: input.config.attention,
      favoursStates: input.options.throughput ?? false,
    });
  }

  const deviceOf = budgets.length === 1 ? layouts.map(() => 0) : homes();
  const devices = budgets.map((budget, device): DeviceClaims => {
    const isOwn = (layer: number): boolean => deviceOf[layer] === device;
    const part = { isFirst: device === 0, layers: [...layouts.keys()].filter(isOwn) };
    const { demand, coreBytes, claims } = essentials(part);
    for (const claim of claims) budget.take(...claim);
    const lookedAt = layouts.filter((_, layer) => isOwn(layer - 1) && !isOwn(layer));
    budget.take('spine', sum(lookedAt.map(routingBytes)));
    return { budget, demand, coreBytes, layers: layers.filter(({ layer }) => isOwn(layer)) };
  });
  return { layers, deviceOf, devices };
}
