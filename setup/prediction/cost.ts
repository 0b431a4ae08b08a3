// The time of a pass, worked out from the memory plan and from the rates of the drives, the links and the device.
import type { MemoryPlan } from '../../coordinator/memory/plan.js';
import type { Residency } from '../../coordinator/memory/residency.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import type { K3Config } from '../../model/types.js';
import { sum } from '../../support/units.js';
import type { Gpu, Hardware } from './hardware.js';

export type Bottleneck = 'expert_reads' | 'spine_reads' | 'expert_uploads' | 'spine_uploads' | 'compute';

export interface CostInput {
  readonly config: K3Config;
  readonly plan: MemoryPlan;
  readonly hardware: Hardware;
  /** One for each of the plan's devices. */
  readonly gpus: readonly Gpu[];
  /** Of all the drives together. */
  readonly driveRate: number;
  /** As an expert is read and uploaded. */
  readonly storedExpertBytes: number;
}

export interface PassCost {
  readonly seconds: number;
  readonly bottleneck: Bottleneck;
}

/**
 * Hit rate by the share of all experts that a cache holds. The middle points are colibri's, for 320 decoded tokens of
 * Kimi K3; the first is what one row shares with the next.
 */
const HIT_RATES: readonly (readonly [share: number, hits: number])[] = [
  [0, 0],
  [16 / 896, 0.34],
  [77 / 1446, 0.537],
  [103 / 1446, 0.584],
  [157 / 1446, 0.647],
  [258 / 1446, 0.729],
  [323 / 1446, 0.766],
  [1, 1],
];

/** From a layer's last expert to the next layer's first read, apart from the device's work: thread hops and latency. */
const LAYER_GAP_SECONDS = 0.001;
/** The share of the memory's rate that one-row products reach. */
const KERNEL_EFFICIENCY = 0.8;
/** The share of the shorter of two overlapping transfers that still shows in the time. */
const IMPERFECT_OVERLAP = 0.1;

export function hitRate(cachedShare: number): number {
  const above = HIT_RATES.findIndex(([share]) => share > cachedShare);
  if (above < 0) return 1;
  const [[from, low], [to, high]] = [HIT_RATES[above - 1], HIT_RATES[above]];
  return low + ((high - low) * (cachedShare - from)) / (to - from);
}

const overlapped = (a: number, b: number): number => Math.max(a, b) + IMPERFECT_OVERLAP * Math.min(a, b);

const largest = (parts: Record<Bottleneck, number>): Bottleneck =>
  (Object.keys(parts) as Bottleneck[]).reduce((best, name) => (parts[name] > parts[best] ? name : best));

interface Transfers {
  readonly expert_reads: number;
  readonly spine_reads: number;
  readonly expert_uploads: number;
  readonly spine_uploads: number;
}

/** The spine is fetched ahead, so it moves while the device computes. A layer's experts are not known until then. */
function passCost(seconds: Transfers, compute: number): PassCost {
  const drives = seconds.expert_reads + Math.max(seconds.spine_reads, compute);
  const link = seconds.expert_uploads + Math.max(seconds.spine_uploads, compute);
  const busiest =
    drives >= link
      ? { ...seconds, expert_uploads: 0, spine_uploads: 0 }
      : { ...seconds, expert_reads: 0, spine_reads: 0 };
  return {
    seconds: overlapped(drives - compute, link - compute) + compute,
    bottleneck: largest({ ...busiest, compute }),
  };
}

/**
 * The devices' layers take turns, so their experts are uploaded one after another, while all links carry the spine at
 * once. `expertBytes` gives what a device uploads, from its routed layers and its cache.
 */
function uploadSeconds(
  { config, plan, gpus }: CostInput,
  { devices }: Residency,
  expertBytes: (layers: number, cacheSlots: number) => number,
): Pick<Transfers, 'expert_uploads' | 'spine_uploads'> {
  const firstRouted = plan.deviceOf.length - expertGeometry(config).layers;
  const byLink = new Array<number>(1 + Math.max(...gpus.map(({ link }) => link))).fill(0);
  const experts = devices.map(({ vramCacheSlots, spine }, device) => {
    const { link, uploadRate } = gpus[device];
    const layers = plan.devices[device].layers.filter((layer) => layer >= firstRouted).length;
    const bytes = layers > 0 ? expertBytes(layers, vramCacheSlots) : 0;
    byLink[link] += (bytes + spine.uploadedBytes) / uploadRate;
    return bytes / uploadRate;
  });
  // The spine costs only what the busiest link needs beyond the time of all the experts.
  return { expert_uploads: sum(experts), spine_uploads: Math.max(0, Math.max(...byLink) - sum(experts)) };
}

/** One token of one sequence, with a warm cache and no drafts. */
export function decodeCost(input: CostInput): PassCost & { readonly hits: number } {
  const { config, plan, hardware, driveRate, storedExpertBytes } = input;
  const { layers, expertsPerLayer, perToken, expertBytes } = expertGeometry(config);
  const residency = plan.residency(1, []);
  const { spine, vramCacheSlots, ramCacheSlots } = residency;
  const hitsOf = (ownLayers: number, slots: number): number => hitRate(slots / (ownLayers * expertsPerLayer));
  const hits = hitsOf(layers, vramCacheSlots + ramCacheSlots);
  const needed = layers * perToken;
  // On the CPU and on Metal the experts are computed as they land, behind the reads, except those that were cached.
  const computedBytes = spine.bytes + hits * needed * expertBytes;
  const transfers = {
    expert_reads: ((1 - hits) * needed * storedExpertBytes) / driveRate,
    spine_reads: spine.readBytes / driveRate,
    ...uploadSeconds(input, residency, (own, slots) => (1 - hitsOf(own, slots)) * own * perToken * storedExpertBytes),
  };
  const compute = computedBytes / (KERNEL_EFFICIENCY * hardware.memoryRate) + layers * LAYER_GAP_SECONDS;
  return { ...passCost(transfers, compute), hits };
}

/** A prompt of unrelated tokens from an empty cache, which is the worst case: it needs nearly every expert. */
export function promptCost(input: CostInput, tokens: number, spineWeights: number): PassCost {
  const { config, plan, hardware, driveRate, storedExpertBytes } = input;
  const { layers, expertsPerLayer, perToken } = expertGeometry(config);
  const rows = Math.min(tokens, plan.passRows);
  const residency = plan.residency(rows, [tokens]);
  const bytes = layers * expertsPerLayer * (1 - (1 - perToken / expertsPerLayer) ** rows) * storedExpertBytes;
  const productSeconds = (weights: number): number => (2 * rows * weights) / hardware.flops;
  const transfers = {
    expert_reads: bytes / driveRate,
    spine_reads: residency.spine.readBytes / driveRate,
    ...uploadSeconds(input, residency, (own) => (bytes * own) / layers),
  };
  const moving = passCost(transfers, productSeconds(spineWeights) + layers * LAYER_GAP_SECONDS);
  const computing = productSeconds(spineWeights + layers * perToken * 3 * config.moe.latent * config.moe.inner);
  const pass: PassCost = computing > moving.seconds ? { seconds: computing, bottleneck: 'compute' } : moving;
  return { ...pass, seconds: Math.ceil(tokens / rows) * pass.seconds };
}
