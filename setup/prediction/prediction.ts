// Predicts a machine's speed and context from its memory plan, and finds the upgrade that would help it most.
import { helpfulDevices } from '../../coordinator/memory/device-choice.js';
import { inputForMachine } from '../../coordinator/memory/machines.js';
import { planMemory, type PlanInput } from '../../coordinator/memory/plan.js';
import type { EngineOptions } from '../../coordinator/types.js';
import { MAX_DEVICES } from '../../gpu-worker/backend/device-names.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { PACKED_EXPERT_RATIO } from '../../model/packing/blocks.js';
import { EMBEDDING, spineTensors } from '../../model/spine-tensors.js';
import type { K3Config } from '../../model/types.js';
import { UserError } from '../../support/errors.js';
import { formatBytes, formatRate, sum } from '../../support/units.js';
import { decodeCost, promptCost, type Bottleneck } from './cost.js';
import { ASSUMED_GPU, gpusOf, withAnotherGpu, type Gpu, type Hardware } from './hardware.js';

export interface PredictionInput {
  readonly config: K3Config;
  readonly hardware: Hardware;
  /** Bytes a second, by drive. */
  readonly driveRates: readonly number[];
  readonly packsExperts: boolean;
  readonly options?: EngineOptions;
}

export interface Speed {
  readonly tokens_per_second: number;
  readonly bottleneck: Bottleneck;
  readonly cache_hit_rate: number;
  readonly prompt_tokens: number;
  readonly first_token_seconds: number;
  readonly context: number;
  /** How many of the machine's `gpus` help. */
  readonly gpus_used: number;
}

/** As commands print it in JSON. It has `speed`, or else `refusal`. */
export interface Prediction {
  readonly machine: {
    readonly device: Hardware['kind'];
    readonly ram_bytes: number;
    /** Of all the GPUs together. */
    readonly vram_bytes: number;
    readonly drives_rate: number;
    /** The first GPU's. */
    readonly upload_rate: number | null;
    /** Each discrete GPU. */
    readonly gpus: readonly { readonly vram_bytes: number; readonly upload_rate: number }[];
    readonly rates: 'measured' | 'assumed';
  };
  readonly speed?: Speed;
  /** Why the model cannot run there. */
  readonly refusal?: string;
  readonly upgrade?: { readonly change: string; readonly tokens_per_second: number };
}

export const TYPICAL_SSD_RATE = 7.1e9;
const PROMPT_TOKENS = 512;
const FIRST_GPU_BYTES = 24e9;
/** Of the cards that fit a workstation. */
const LARGEST_GPU_BYTES = 96e9;
/** A smaller gain is within the prediction's error. */
const LEAST_GAIN = 1.05;

const spineWeights = (config: K3Config): number =>
  sum([...spineTensors(config)].map(([name, { shape }]) => (name === EMBEDDING ? 0 : shape.reduce((a, b) => a * b))));

/** Throws a UserError if the model cannot run there. */
export function speedOf({ config, hardware, driveRates, packsExperts, options }: PredictionInput): Speed {
  const { expertBytes } = expertGeometry(config);
  const storedExpertBytes = packsExperts ? PACKED_EXPERT_RATIO * expertBytes : expertBytes;
  // Only a discrete GPU's RAM cache keeps experts packed.
  const slotBytes = Math.ceil(hardware.kind === 'cuda' ? storedExpertBytes : expertBytes);
  const inputWith = ([{ vramBytes }, ...more]: readonly Gpu[]): PlanInput => {
    const machine = { ...hardware, vramBytes: vramBytes || undefined, moreVramBytes: more.map((gpu) => gpu.vramBytes) };
    return inputForMachine(config, machine, options, slotBytes);
  };
  const all = gpusOf(hardware);
  const gpus = hardware.usesEveryGpu ? all : helpfulDevices(inputWith(all)).map((index) => all[index]);
  const plan = planMemory(inputWith(gpus));
  const input = { config, plan, hardware, gpus, driveRate: sum(driveRates), storedExpertBytes };
  const { seconds, bottleneck, hits } = decodeCost(input);
  return {
    tokens_per_second: 1 / seconds,
    bottleneck,
    cache_hit_rate: hits,
    prompt_tokens: PROMPT_TOKENS,
    first_token_seconds: promptCost(input, PROMPT_TOKENS, spineWeights(config)).seconds,
    context: plan.context,
    gpus_used: hardware.kind === 'cuda' ? gpus.length : 0,
  };
}

function speedOrRefusal(input: PredictionInput): Pick<Prediction, 'speed' | 'refusal'> {
  try {
    return { speed: speedOf(input) };
  } catch (error) {
    if (error instanceof UserError) return { refusal: error.message };
    throw error;
  }
}

/** One more drive, twice the RAM, a first or a larger GPU, and one more GPU. */
function upgradesOf(input: PredictionInput): [change: string, upgraded: PredictionInput][] {
  const { hardware, driveRates } = input;
  const changed = (change: Partial<Hardware>): PredictionInput => ({ ...input, hardware: { ...hardware, ...change } });
  const [ramBytes, vramBytes] = [2 * hardware.ramBytes, 2 * hardware.vramBytes || FIRST_GPU_BYTES];
  const upgrades: [string, PredictionInput][] = [
    [`one more SSD of ${formatRate(TYPICAL_SSD_RATE)}`, { ...input, driveRates: [...driveRates, TYPICAL_SSD_RATE] }],
    [`${formatBytes(ramBytes)} of RAM`, changed({ ramBytes })],
  ];
  if (hardware.kind === 'metal') return upgrades;
  const count = gpusOf(hardware).length;
  const gpu = hardware.kind === 'cpu' ? { ...ASSUMED_GPU, vramBytes } : { vramBytes };
  if (count === 1 && vramBytes <= LARGEST_GPU_BYTES)
    upgrades.push([`a GPU with ${formatBytes(vramBytes)}`, changed(gpu)]);
  if (hardware.kind === 'cuda' && count < MAX_DEVICES)
    upgrades.push([`one more GPU with ${formatBytes(hardware.vramBytes)}`, changed(withAnotherGpu(hardware))]);
  return upgrades;
}

export function predict(input: PredictionInput): Prediction {
  const { hardware, driveRates } = input;
  const present = speedOrRefusal(input);
  const upgrade = upgradesOf(input)
    .map(([change, upgraded]) => ({
      change,
      tokens_per_second: speedOrRefusal(upgraded).speed?.tokens_per_second ?? 0,
    }))
    .filter((better) => better.tokens_per_second > LEAST_GAIN * (present.speed?.tokens_per_second ?? 0))
    .sort((a, b) => b.tokens_per_second - a.tokens_per_second)
    .at(0);
  const gpus = hardware.kind === 'cuda' ? gpusOf(hardware) : [];
  const machine = {
    device: hardware.kind,
    ram_bytes: hardware.ramBytes,
    vram_bytes: sum(gpus.map(({ vramBytes }) => vramBytes)),
    drives_rate: sum(driveRates),
    upload_rate: Number.isFinite(hardware.uploadRate) ? hardware.uploadRate : null,
    gpus: gpus.map(({ vramBytes, uploadRate }) => ({ vram_bytes: vramBytes, upload_rate: uploadRate })),
    rates: hardware.isMeasured ? 'measured' : 'assumed',
  } as const;
  return { machine, ...present, upgrade };
}
