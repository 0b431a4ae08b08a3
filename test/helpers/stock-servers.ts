// Real nginx and SeaweedFS's S3 gateway, started on loopback and stopped when the test ends.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { afterEach } from '@jest/globals';
import pLimit from 'p-limit';
import pRetry from 'p-retry';
import { scratchFolder } from './product.js';

const findProgram = (name) =>
  [...process.env.PATH.split(delimiter), '/usr/sbin'].map((folder) => join(folder, name)).find(existsSync);
export const [nginx, weed] = ['nginx', 'weed'].map(findProgram);

const cleanups = [];
afterEach(() => cleanups.splice(0).forEach((cleanup) => cleanup()));

async function freePorts(count) {
  const listeners = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(listeners.map((listener) => once(listener, 'listening')));
  const ports = listeners.map((listener) => listener.address().port);
  await Promise.all(listeners.map((listener) => once(listener.close(), 'close')));
  return ports;
}

/** Returns once `isUp` does. The server gets an empty environment, so that it finds no settings or keys. */
async function startServer(program, args, home, isUp) {
  const server = spawn(program, args, { cwd: home, env: { HOME: home }, stdio: ['ignore', 'ignore', 'pipe'] });
  cleanups.push(() => server.kill('SIGKILL'));
  let log = '';
  server.stderr.on('data', (text) => (log += text));
  while (!(await isUp().catch(() => false))) {
    if (server.exitCode !== null || server.signalCode !== null) throw new Error(`${program} ended: ${log}`);
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

/** Resolves to the folder's URL. */
export async function serveWithNginx(folder) {
  const [home, [port]] = [scratchFolder(), await freePorts(1)];
  const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  writeFileSync(
    join(home, 'nginx.conf'),
    `daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}
     http { access_log off; ${paths.join(' ')} server { listen 127.0.0.1:${port}; root "${folder}"; } }`,
  );
  const url = `http://127.0.0.1:${port}`;
  await startServer(nginx, ['-p', home, '-c', 'nginx.conf', '-e', 'stderr'], home, () => fetch(url));
  return url;
}

async function put(url, body) {
  const response = await fetch(url, { method: 'PUT', body });
  if (!response.ok) throw new Error(`PUT ${url}: ${await response.text()}`);
  return true;
}

/** Uploads each of `folders` under its key, and resolves to the bucket's URL. */
export async function serveWithS3(folders) {
  const [home, ports] = [scratchFolder(), await freePorts(8)];
  const args = ['server', '-dir=.', '-ip=127.0.0.1', '-ip.bind=127.0.0.1', '-master.telemetry=false'];
  args.push('-master.peers=none', '-master.volumeSizeLimitMB=64', '-volume.max=32', '-volume.minFreeSpace=0');
  args.push('-s3', '-s3.config=s3.json', '-s3.port.iceberg=0', '-s3.localSocket=s3.sock', '-filer.localSocket=f.sock');
  ['s3', 'master', 'volume', 'filer'].forEach((part, at) => {
    args.push(`-${part}.port=${ports[2 * at]}`, `-${part}.port.grpc=${ports[2 * at + 1]}`);
    // It has no flag to put these sockets elsewhere.
    cleanups.push(() => rmSync(`/tmp/seaweedfs-${part}-grpc-${ports[2 * at + 1]}.sock`, { force: true }));
  });
  const identities = [{ name: 'anonymous', actions: ['Admin', 'Read', 'Write'] }];
  writeFileSync(join(home, 's3.json'), JSON.stringify({ identities }));
  const bucket = `http://127.0.0.1:${ports[0]}/experts`;
  await startServer(weed, args, home, () =>
    fetch(bucket, { method: 'PUT' }).then(() => put(`${bucket}/ready`, Buffer.alloc(2 ** 20))),
  );
  for (const [key, folder] of Object.entries(folders)) {
    const names = readdirSync(folder, { recursive: true }).filter((name) => statSync(join(folder, name)).isFile());
    await pLimit(8).map(names, (name) =>
      // Just after its start, the gateway now and then drops its own connection to the filer.
      pRetry(() => put(`${bucket}/${key}/${name}`, readFileSync(join(folder, name))), { retries: 5, minTimeout: 100 }),
    );
  }
  return bucket;
}
