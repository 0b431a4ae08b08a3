// Reads, checks and writes the JSON file of a plan.
import { dirname, resolve } from 'node:path';
import { z } from 'zod';
import { MAX_DRIVES } from '../../drive-workers/dispatch/dispatcher.js';
import { isUrl } from '../../drive-workers/holder.js';
import { UserError } from '../../support/errors.js';
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { replaceOutput, type OutputKind } from '../../support/output-file.js';
import { checkSchema, readJsonFile } from '../../support/text-file.js';
import { ALL_BLOCKS, formatBlocks, parseBlocks, unionOf } from './block-set.js';
import { parseLocation } from './drive-spec.js';
import type { Plan } from './plan.js';

const FORMAT = 'deltafin-plan';
/** A plan is version 1 unless it packs its experts, which a reader of version 1 would not know to do. */
const PACKED_VERSION = 2;
const MAX_PLAN_BYTES = 64_000_000;

export const geometrySchema = z
  .object({
    first_layer: z.int().min(0),
    layers: z.int().min(1).max(4096),
    experts_per_layer: z.int().min(1).max(65536),
    experts_per_token: z.int().min(1),
    block_bytes: z
      .int()
      .min(2)
      .max(2 ** 26),
  })
  .refine((json) => json.experts_per_token <= json.experts_per_layer, 'a token uses more experts than there are')
  .transform((json): ExpertGeometry => ({
    firstLayer: json.first_layer,
    layers: json.layers,
    expertsPerLayer: json.experts_per_layer,
    perToken: json.experts_per_token,
    blockBytes: json.block_bytes,
    expertBytes: json.block_bytes * BLOCKS_PER_EXPERT,
  }));

export const geometryJson = (geometry: ExpertGeometry): z.input<typeof geometrySchema> => ({
  first_layer: geometry.firstLayer,
  layers: geometry.layers,
  experts_per_layer: geometry.expertsPerLayer,
  experts_per_token: geometry.perToken,
  block_bytes: geometry.blockBytes,
});

export const isSameGeometry = (a: ExpertGeometry, b: ExpertGeometry): boolean =>
  JSON.stringify(geometryJson(a)) === JSON.stringify(geometryJson(b));

export const driveIdSchema = z.string().regex(/^[\da-f]{32}$/, 'expected 32 hexadecimal digits');

const headSchema = z.looseObject({ format: z.unknown().optional(), version: z.unknown().optional() });

const blocksSchema = z
  .string()
  .refine((text) => parseBlocks(text) !== undefined, 'expected blocks like "0-9,40-50"')
  .transform((text) => parseBlocks(text) ?? 0n);

const planSchema = z.object({
  version: z.literal([1, PACKED_VERSION]),
  model_root: z.string().min(1),
  geometry: geometrySchema,
  survive: z.int().min(0),
  scale4: z.boolean(),
  pack_experts: z.boolean().optional(),
  drives: z
    .array(
      z.object({
        id: driveIdSchema,
        location: z.string().trim().min(1),
        kind: z.enum(['store', 'copy']),
        rate: z.number().min(1).max(Number.MAX_SAFE_INTEGER),
        limit: z.number().min(1).max(Number.MAX_SAFE_INTEGER).optional(),
        capacity: z.number().min(0),
        had_store: z.literal(true).optional(),
      }),
    )
    .min(1)
    .max(MAX_DRIVES),
  patterns: z.array(z.array(blocksSchema)),
  layers: z.array(z.array(z.int().min(0))),
  usage: z.array(z.array(z.number().min(0).max(Number.MAX_SAFE_INTEGER))).optional(),
});

function findFault(json: z.output<typeof planSchema>): string | undefined {
  const { geometry, drives, patterns, layers, usage } = json;
  if (json.scale4 && json.pack_experts) return 'scale4 and pack_experts exclude each other';
  const isTable = (rows: number[][]): boolean =>
    rows.length === geometry.layers && rows.every((row) => row.length === geometry.expertsPerLayer);
  const shape = `${geometry.layers} lists of ${geometry.expertsPerLayer} numbers`;
  if (!isTable(layers)) return `layers must be ${shape}`;
  if (usage && !isTable(usage)) return `usage must be ${shape}`;
  if (layers.some((row) => row.some((pattern) => pattern >= patterns.length))) return 'layers names a missing pattern';
  if (new Set(drives.map(({ id }) => id)).size < drives.length) return 'two drives have one id';
  if (new Set(drives.map(({ location }) => location)).size < drives.length) return 'two drives have one location';
  if (drives.some(({ kind, location }) => kind === 'store' && isUrl(location))) return 'a URL must be of kind "copy"';
  if (patterns.some((sets) => sets.length !== drives.length)) return 'each pattern needs one entry for each drive';
  const partial = patterns.findIndex((sets) => unionOf(sets) !== ALL_BLOCKS);
  return partial < 0 ? undefined : `pattern ${partial} leaves some blocks on no drive`;
}

/** Relative paths in the plan are taken from the file's own folder. */
export function loadPlan(path: string): Plan {
  const head = readJsonFile(path, headSchema, MAX_PLAN_BYTES);
  if (head.format !== FORMAT) throw new UserError(`${path} is not a plan; make one with "deltafin placement plan"`);
  if (typeof head.version === 'number' && head.version > PACKED_VERSION) {
    throw new UserError(`${path} is a version ${head.version} plan; upgrade deltafin to read it`);
  }
  const json = checkSchema(path, head, planSchema);
  const folder = dirname(resolve(path));
  const drives = json.drives.map(({ had_store: hadStore, ...drive }) => ({
    ...drive,
    location: parseLocation(drive.location, folder),
    hadStore,
  }));
  const fault = findFault({ ...json, drives });
  if (fault) throw new UserError(`${path}: ${fault}`);
  const { geometry, survive, scale4, patterns } = json;
  return {
    modelRoot: parseLocation(json.model_root, folder),
    geometry,
    survive,
    scale4,
    packExperts: json.pack_experts,
    drives,
    patterns,
    patternOf: Uint32Array.from(json.layers.flat()),
    usage: json.usage && Float64Array.from(json.usage.flat()),
  };
}

/** One drive, pattern or layer to a line, so that people can read and edit the top of it. */
function planText(plan: Plan): string {
  const { layers, expertsPerLayer } = plan.geometry;
  const table = (values: Uint32Array | Float64Array): number[][] =>
    Array.from({ length: layers }, (_, at) => [...values.subarray(at * expertsPerLayer, (at + 1) * expertsPerLayer)]);
  const fields = {
    format: FORMAT,
    version: plan.packExperts ? PACKED_VERSION : 1,
    model_root: plan.modelRoot,
    geometry: geometryJson(plan.geometry),
    survive: plan.survive,
    scale4: plan.scale4,
    ...(plan.packExperts && { pack_experts: true }),
    drives: plan.drives.map(({ hadStore, ...drive }) => ({ ...drive, had_store: hadStore })),
    patterns: plan.patterns.map((sets) => sets.map(formatBlocks)),
    layers: table(plan.patternOf),
    ...(plan.usage && { usage: table(plan.usage.map((count) => Number(count.toPrecision(4)))) }),
  };
  const lines = Object.entries(fields).map(([name, value]) => {
    const items = Array.isArray(value) && value.map((item) => `    ${JSON.stringify(item)}`).join(',\n');
    return `  "${name}": ${items === false ? JSON.stringify(value) : `[\n${items}\n  ]`}`;
  });
  return `{\n${lines.join(',\n')}\n}\n`;
}

export const PLAN_FILE: OutputKind = {
  name: 'a plan',
  matches: (text) => headSchema.parse(JSON.parse(text)).format === FORMAT,
};

export const savePlan = (path: string, plan: Plan): Promise<void> => replaceOutput(path, PLAN_FILE, planText(plan));
