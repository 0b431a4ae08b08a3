// The install record: which model a bare `deltafin run` opens.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import { z } from 'zod';
import { mkdirWithParents } from '../../support/files.js';
import { readJsonFile } from '../../support/text-file.js';
import { deltafinHome } from '../../support/home.js';

const recordSchema = z.object({ version: z.literal(1), root: z.string().min(1) });

export const recordPath = (): string => join(deltafinHome(), 'install.json');

export function recordedRoot(): string | undefined {
  return existsSync(recordPath()) ? readJsonFile(recordPath(), recordSchema, 65_536).root : undefined;
}

export async function recordRoot(root: string): Promise<void> {
  mkdirWithParents(deltafinHome());
  await writeFileAtomic(recordPath(), `${JSON.stringify({ version: 1, root }, null, 2)}\n`);
}
