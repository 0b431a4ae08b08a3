// The install record: which model a bare `deltafin run` opens.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { replaceFile } from '../../support/durable.js';
import { UserError } from '../../support/errors.js';
import { familyAt } from '../../model/family.js';
import { mkdirWithParents } from '../../support/files.js';
import { readJsonFile } from '../../support/text-file.js';
import { deltafinHome } from '../../support/home.js';

const recordSchema = z.object({ version: z.literal(1), root: z.string().min(1) });

const recordPath = (): string => join(deltafinHome(), 'install.json');

export const recordedRoot = (): string | undefined =>
  existsSync(recordPath()) ? readJsonFile(recordPath(), recordSchema, 65_536).root : undefined;

/** The recorded model's folder, if there is a record. It throws if that folder is gone. */
export function installedRoot(): string | undefined {
  const root = recordedRoot();
  if (root === undefined || existsSync(root)) return root;
  throw new UserError(
    `the installed model at ${root} is gone; mount its drive, or if it has moved run ` +
      `"deltafin setup --model-root DIR", or forget it by deleting ${recordPath()}`,
  );
}

/** Kimi K3 stays the default where both models are installed. */
export async function recordRoot(root: string): Promise<void> {
  const earlier = familyAt(root) === 'k3.1' ? recordedRoot() : undefined;
  if (earlier !== undefined && familyAt(earlier) === 'k3') return;
  mkdirWithParents(deltafinHome());
  await replaceFile(recordPath(), `${JSON.stringify({ version: 1, root }, null, 2)}\n`);
}
