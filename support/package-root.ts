// Where this package lies, and what its package.json says.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

function findPackageRoot(folder: string): string {
  return existsSync(join(folder, 'package.json')) ? folder : findPackageRoot(dirname(folder));
}

/** The same folder whether this module runs from its source, as in tests, or from dist/. */
export const packageRoot = findPackageRoot(dirname(fileURLToPath(import.meta.url)));

interface PackageFacts {
  readonly version: string;
  readonly description: string;
}

export const readPackageFacts = (): PackageFacts =>
  JSON.parse(readFileSync(join(packageRoot, 'package.json'), 'utf8')) as PackageFacts;
