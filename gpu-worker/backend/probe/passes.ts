// The record of the GPUs that have passed their check. Losing it costs only another check.
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { arch, hostname, release } from 'node:os';
import { join } from 'node:path';
import { z } from 'zod';
import { mkdirWithParents } from '../../../support/files.js';
import { readJsonFile } from '../../../support/text-file.js';
import { addonPath } from '../../../support/addons.js';
import { deltafinHome } from '../../../support/home.js';
import type { ProbeTarget } from './probe.js';

const MAX_PASSES = 64;
const MAX_RECORD_BYTES = 1 << 20;
const NVIDIA_DRIVER = '/proc/driver/nvidia/version';

const passSchema = z.object({ backend: z.string(), device: z.string(), fingerprint: z.string() });
const recordSchema = z.object({ version: z.literal(1), passes: z.array(passSchema) });
export type PassedCheck = z.infer<typeof passSchema>;

const recordPath = (): string => join(deltafinHome(), 'checked-backends.json');

/** Changes with the addon, kernel set, machine and the driver. On macOS the driver is part of the system's release. */
export function fingerprintOf({ name, ordinal, instructionSet }: ProbeTarget): string {
  const driver = existsSync(NVIDIA_DRIVER) ? readFileSync(NVIDIA_DRIVER, 'utf8') : '';
  return createHash('sha256')
    .update(JSON.stringify([ordinal, hostname(), arch(), release(), driver]))
    .update(instructionSet)
    .update(readFileSync(addonPath(name)))
    .digest('hex');
}

export function readPasses(): PassedCheck[] {
  try {
    return readJsonFile(recordPath(), recordSchema, MAX_RECORD_BYTES).passes;
  } catch {
    return [];
  }
}

export async function rememberPass(pass: PassedCheck): Promise<void> {
  const { default: writeFileAtomic } = await import('write-file-atomic');
  const record = { version: 1, passes: [...readPasses(), pass].slice(-MAX_PASSES) };
  try {
    mkdirWithParents(deltafinHome());
    await writeFileAtomic(recordPath(), `${JSON.stringify(record, null, 2)}\n`);
  } catch {
    // With a read-only home, every start checks again.
  }
}
