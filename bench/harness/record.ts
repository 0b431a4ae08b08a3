// A saved benchmark run: its settings and all that was measured. Summaries and floors are derived from it.
import { availableParallelism, cpus, totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { replaceFile } from '../../support/durable.js';
import { messageOf, UserError } from '../../support/errors.js';
import { makeFolder } from '../../support/files.js';
import { readPackageFacts } from '../../support/package-root.js';
import { checkSchema, readJsonFile } from '../../support/text-file.js';
import { deltafinHome } from '../../support/home.js';
import { MAX_BINS } from './timeline.js';

export const RUN_VERSION = 1;
export const MAX_ARMS = 16;
/** The rig's scenarios make more arms than a user may name. */
const MAX_SAVED_ARMS = 64;
const MAX_FILE_BYTES = 128 << 20;

const amount = z.number().nonnegative();
const rate = z.number().positive();
const ids = z.array(z.int().nonnegative());

/** The bytes are the fewest that the phase had to move, given what its caches held. */
const phase = z.object({
  seconds: amount,
  /** Tokens that the model really read or wrote. */
  tokens: amount,
  /** Where the acceptance of drafts is simulated: the tokens that the phase would have given if all had held. */
  simulated_tokens: amount.optional(),
  passes: amount.optional(),
  /** The drafts that those passes checked. */
  drafts: amount.optional(),
  expert_read_bytes: amount,
  spine_read_bytes: amount,
  memory_bytes: amount,
  upload_bytes: amount,
  cache_hits: amount,
  cache_misses: amount,
  /** Summed over the layers: from the routes to the end of the last read. */
  barrier_seconds: amount.optional(),
});

const trial = z.object({
  ids,
  text: z.string(),
  load: phase,
  prefill: phase,
  decode: phase,
  process_seconds: amount,
  peak_ram_bytes: amount,
  /** Bytes read, by drive and then by bin, from the start of the prefill. */
  timeline: z.object({ bin_seconds: rate, bytes: z.array(z.array(amount).max(MAX_BINS)).max(256) }),
});

const setting = z.object({
  model: z.object({
    /** Of a released model. */
    name: z.string().optional(),
    identity: z.string(),
    layers: amount,
    experts: amount,
    miniature: z.boolean(),
  }),
  prompt_ids: ids,
  memory_plan: z.array(z.string()),
  drives: z.array(z.object({ path: z.string(), direct: z.boolean(), bytes: amount })),
});

/** Bytes a second. Null where nothing is uploaded, and for a drive that served no read. */
const ceilings = z.object({
  memory: rate,
  spine_drive: rate,
  upload: rate.nullable(),
  drives: z.array(rate.nullable()),
  /** Set when a streamed spine is read from those drives too, and not from `spine_drive`. */
  spine_on_drives: z.boolean().optional(),
});

const arm = setting.extend({
  name: z.string(),
  /** By flag name, without its dashes. */
  flags: z.record(z.string(), z.union([z.string(), z.number(), z.array(z.string())])),
  monitoring: z.boolean(),
  ceilings,
  /** On the rig: what `placement plan` would predict for the arm's machine, with a warm cache. */
  predicted: z.object({ tokens_per_second: rate, first_token_seconds: rate }).optional(),
  trials: z.array(trial).min(1),
});

const peerTrial = z.object({ process_seconds: amount, tokens: amount, first_token_seconds: amount.nullable() });
const peer = z.object({ name: z.string(), command: z.string(), trials: z.array(peerTrial).min(1) });

const run = z.object({
  version: z.literal(RUN_VERSION),
  deltafin: z.string(),
  started_at: z.string(),
  host: z.object({ system: z.string(), cpu: z.string(), cores: amount, ram_bytes: amount, node: z.string() }),
  /** Set when the weights were synthetic and the drives emulated. Each arm is then one scenario, run once. */
  rig: z.literal('reference').optional(),
  /** The machine that the rig stood in for. */
  machine: z.string().optional(),
  max_new: amount,
  /** Whether every answer was held to an expected one. */
  checked: z.boolean(),
  arms: z.array(arm).min(1).max(MAX_SAVED_ARMS),
  peers: z.array(peer).max(MAX_ARMS),
  /** Why the run ended early. */
  failure: z.string().optional(),
});

export type Phase = z.infer<typeof phase>;
export type Trial = z.infer<typeof trial>;
export type Setting = z.infer<typeof setting>;
export type Ceilings = z.infer<typeof ceilings>;
export type Arm = z.infer<typeof arm>;
export type PeerTrial = z.infer<typeof peerTrial>;
export type Peer = z.infer<typeof peer>;
export type BenchRun = z.infer<typeof run>;

export const defaultRunFile = (now: Date): string =>
  join(deltafinHome(), 'bench', `${now.toISOString().replace(/[:.]/g, '-')}.json`);

export function emptyRun(maxNew: number, checked: boolean): BenchRun {
  return {
    version: RUN_VERSION,
    deltafin: readPackageFacts().version,
    started_at: new Date().toISOString(),
    host: {
      system: `${process.platform} ${process.arch}`,
      cpu: cpus().at(0)?.model.trim() ?? 'unknown CPU',
      cores: availableParallelism(),
      ram_bytes: totalmem(),
      node: process.version,
    },
    max_new: maxNew,
    checked,
    arms: [],
    peers: [],
  };
}

export async function saveRun(file: string, record: BenchRun): Promise<void> {
  try {
    makeFolder(dirname(file));
    await replaceFile(file, `${JSON.stringify(record)}\n`);
  } catch (error) {
    throw new UserError(`cannot save the run to ${file}: ${messageOf(error)}`);
  }
}

export function loadRun(file: string): BenchRun {
  const value = readJsonFile(file, z.unknown(), MAX_FILE_BYTES);
  const header = z.object({ version: z.number(), arms: z.array(z.unknown()).optional() }).safeParse(value).data;
  if (header && header.version > RUN_VERSION) throw new UserError(`${file} has a newer format; upgrade deltafin`);
  if (!header?.arms) throw new UserError(`${file} is not a run that "deltafin bench" saved`);
  return checkSchema(file, value, run);
}
