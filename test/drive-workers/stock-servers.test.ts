// URL drives against real servers.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { applyPlan, readEverything, writeBinFolder } from '../helpers/drives.js';
import { K3_ODD, scratchFolder, testIf } from '../helpers/product.js';
import { nginx, serveWithNginx, serveWithS3, weed } from '../helpers/stock-servers.js';

const odd = await openCheckpoint(K3_ODD);
let copies;
beforeAll(async () => {
  const { folders } = await applyPlan(odd, { count: 1, scale4: true });
  copies = { shards: K3_ODD, 'expert files': writeBinFolder(odd), store: folders[0] };
});

async function expectEachToServe(base) {
  for (const name of Object.keys(copies)) {
    const { drives } = await readEverything(odd, { drives: [`${base}/${name}/`] });
    expect(drives).toMatchObject([{ healthy: true, errors: 0, verified: name === 'store' }, { bytes: 0 }]);
  }
}

testIf(nginx, 'nginx is not installed')('nginx serves shards, expert files and a store', async () => {
  const folder = scratchFolder();
  for (const [name, path] of Object.entries(copies)) symlinkSync(path, join(folder, name));
  await expectEachToServe(await serveWithNginx(folder));
});

testIf(weed, 'SeaweedFS’s weed is not on PATH')('an S3 gateway serves shards, expert files and a store', async () => {
  await expectEachToServe(await serveWithS3(copies));
});
