// The paths of an install's files under the model's root. The k3-* names are upstream's.
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { METADATA_FOLDER, RESIDENT_FOLDER } from '../../model/layout.js';

export const manifestPath = (root: string): string => join(root, 'deltafin-install.json');

/** The plan that `setup --drive` made, or a later one that the user has put in its place. */
export const planPath = (root: string): string => join(root, 'deltafin-plan.json');

/** A copy of the last plan that was whole on the drives. */
export const appliedPlanPath = (root: string): string => join(root, METADATA_FOLDER, 'applied-plan.json');

/** Where downloaded experts wait for their shard's hash before they replace stored ones. */
export const stagingFolder = (root: string): string => join(root, METADATA_FOLDER, 'staged-experts');

/** The saved header of a shard whose tensors are stored apart. It gives their offsets, and is part of the hash. */
export const headerPath = (root: string, shard: string): string =>
  join(root, METADATA_FOLDER, 'shard-headers', `${shard}.header`);

export const hasUpstreamLayout = (root: string): boolean =>
  existsSync(join(root, METADATA_FOLDER, 'config.json')) && existsSync(join(root, RESIDENT_FOLDER));

/** The file's size, following links, or undefined when there is no such file. */
export const sizeOf = (file: string): number | undefined => statSync(file, { throwIfNoEntry: false })?.size;
