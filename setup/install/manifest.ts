// What `setup` keeps in a model's folder: which release this is, and how far the install has come.
import { existsSync } from 'node:fs';
import pLimit from 'p-limit';
import { z } from 'zod';
import { replaceFile } from '../../support/durable.js';
import { readJsonFile } from '../../support/text-file.js';
import { manifestPath } from './layout.js';

export const SHARD_NAME = /^model-(\d{1,6})-of-(\d{1,6})\.safetensors$/;
export const REPO_NAME = /^\w[\w.-]{0,95}\/\w[\w.-]{0,95}$/;

/** The content's SHA-256 (64 digits) or git's blob SHA-1 (40). */
export const isHash = (text: string): boolean => /^([\da-f]{40}|[\da-f]{64})$/.test(text);

export const fileSchema = z.object({
  name: z.string().regex(/^\w[\w.-]{0,199}$/),
  bytes: z.int().nonnegative().max(1e12),
  /** Absent when the server published none. */
  hash: z.string().refine(isHash, 'not a hash').optional(),
});

/**
 * `shards` are the release's own files. The others keep the spine as one file a tensor, and differ in their experts:
 * on demand (`stream`), all in one folder (`experts`), or in a placement's stores (`drives`).
 */
const layoutSchema = z.enum(['shards', 'stream', 'experts', 'drives']);

const manifestSchema = z.object({
  version: z.literal(1),
  endpoint: z.url({ protocol: /^https?$/ }),
  repo: z.string().regex(REPO_NAME),
  /** The revision as it was asked for, and the commit that it then was. */
  ref: z.string(),
  revision: z.string(),
  files: z.array(fileSchema),
  /** The files whose bytes have been read back and matched their hash. */
  verified: z.array(z.string()),
  /** By name, for shards whose experts are in stores: a hash that packing does not change. See check/hash-thread.ts. */
  foldedHashes: z.record(z.string(), z.string()).optional(),
  /** The layout that is being downloaded, or was downloaded last. */
  layout: layoutSchema,
  /** The layout that is complete and can be run. */
  installed: layoutSchema.optional(),
  /** For `stream`: the room for experts that have been fetched. */
  keepBytes: z.number().nonnegative().optional(),
});

export type ReleaseFile = z.infer<typeof fileSchema>;
export type InstallKind = z.infer<typeof layoutSchema>;
export type InstallManifest = z.infer<typeof manifestSchema>;
export type Repository = Pick<InstallManifest, 'repo' | 'revision'>;

export const isShard = (file: ReleaseFile): boolean => SHARD_NAME.test(file.name);

export function readManifest(root: string): InstallManifest | undefined {
  return existsSync(manifestPath(root)) ? readJsonFile(manifestPath(root), manifestSchema, 4 << 20) : undefined;
}

/** Shards finish side by side, and each records itself. */
const inTurn = pLimit(1);

export const writeManifest = (root: string, manifest: InstallManifest): Promise<void> =>
  inTurn(() => replaceFile(manifestPath(root), `${JSON.stringify(manifest, null, 1)}\n`));
