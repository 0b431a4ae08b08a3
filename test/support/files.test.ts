import { closeSync, openSync, rmdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { mkdirWithParents } from '../../support/files.js';
import { scratchFolder } from '../helpers/product.js';

test('missing parents get the folder’s mode, and a folder that exists is left alone', () => {
  const root = scratchFolder();
  mkdirWithParents(join(root, 'a/b'), 0o700);
  mkdirWithParents(join(root, 'a/b/'), 0o755);
  expect(['a', 'a/b'].map((name) => statSync(join(root, name)).mode & 0o777)).toEqual([0o700, 0o700]);
});

test('a file in the way is the system’s error', () => {
  const file = join(scratchFolder(), 'file');
  writeFileSync(file, '');
  expect(() => mkdirWithParents(file)).toThrow(/^EEXIST/);
  expect(() => mkdirWithParents(join(file, 'a/b'))).toThrow(/^ENOTDIR/);
});

test('a removed folder that is still open refuses children at once', () => {
  const folder = scratchFolder();
  const descriptor = openSync(folder, 'r');
  rmdirSync(folder);
  try {
    expect(() => mkdirWithParents(`/dev/fd/${descriptor}/a/b`)).toThrow(/^(ENOENT|ENOTDIR).*mkdir/);
  } finally {
    closeSync(descriptor);
  }
});
