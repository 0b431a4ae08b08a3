// Tells Kimi K3 from Kimi K3.1, whose files have the same names and nearly all the same shapes.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { UserError } from '../support/errors.js';
import { readJsonFile } from '../support/text-file.js';
import { MAX_CONFIG_BYTES } from './config.js';
import { metadataFolder } from './layout.js';
import type { K3Config } from './types.js';

export const FAMILY_NAMES = { k3: 'Kimi K3', 'k3.1': 'Kimi K3.1 Pro' } as const;
export type Family = keyof typeof FAMILY_NAMES;

const BY_MODEL_TYPE = new Map<unknown, Family>([
  ['kimi_k3', 'k3'],
  ['kimi_k31', 'k3.1'],
]);

export const familyOf = ({ indexer }: K3Config): Family => (indexer ? 'k3.1' : 'k3');

/** Undefined if the folder has no config.json that says. The rest of that file is not checked. */
export function familyAt(root: string): Family | undefined {
  if (!existsSync(root)) return undefined;
  try {
    const file = join(metadataFolder(root), 'config.json');
    return BY_MODEL_TYPE.get(readJsonFile(file, z.looseObject({}), MAX_CONFIG_BYTES).model_type);
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}
