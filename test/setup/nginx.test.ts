// Installs from plain nginx, which has no redirects, no hashes in its headers, and a listing only as a static file.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from '@jest/globals';
import { until } from '../helpers/drives.js';
import { K3_MINI, scratchFolder, testIf } from '../helpers/product.js';
import { expectVectors, inProcessUserOf, MINI_REPO, SHARDS } from '../helpers/setup.js';
import { nginx, serveWithNginx } from '../helpers/stock-servers.js';

function mirror(isListed) {
  const folder = scratchFolder();
  const [files, listing] = [`${MINI_REPO}/resolve/main`, `api/models/${MINI_REPO}/tree/main`].map((at) =>
    join(folder, at),
  );
  for (const path of [files, listing]) mkdirSync(dirname(path), { recursive: true });
  symlinkSync(K3_MINI, files);
  const entries = readdirSync(K3_MINI).map((path) => {
    const bytes = readFileSync(join(K3_MINI, path));
    return { type: 'file', path, lfs: { oid: createHash('sha256').update(bytes).digest('hex'), size: bytes.length } };
  });
  if (isListed) writeFileSync(listing, JSON.stringify(entries));
  return folder;
}

for (const [kind, isListed] of [
  ['full', false],
  ['multi-drive', true],
  ['stream', true],
]) {
  testIf(nginx, 'nginx is not installed')(`a killed ${kind} install from nginx resumes`, async () => {
    const user = inProcessUserOf({ endpoint: await serveWithNginx(mirror(isListed)) });
    const flags = { full: ['--full'], stream: ['--stream'], 'multi-drive': user.drives }[kind];
    const { child, exited } = user.start(...user.setupArgs, ...flags, '--workers', '1');
    const signs = [SHARDS[2], `k3-meta/shard-headers/${SHARDS[2]}.header`].map((name) => join(user.root, name));
    await until(() => child.exitCode !== null || signs.some(existsSync));
    child.kill('SIGKILL');
    await exited;
    const { stderr } = await user.setup(...flags);
    expect(stderr.includes('publishes no hashes')).toBe(!isListed);
    await expectVectors(user);
  });
}
