// How the hub client meets the real hub's habits: signed URLs bound to a range, stale tokens, proxies and trickles.
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterEach, expect, test } from '@jest/globals';
import { HubClient } from '../../setup/hub/client.js';
import { fetchConfig } from '../../setup/hub/listing.js';
import { RemoteFile } from '../../setup/hub/remote-file.js';
import { expectOneLine, inProcessUserOf, SHARD_BYTES, SHARDS, startHub, userOf } from '../helpers/setup.js';

const cleanups = [];
afterEach(() => Promise.all(cleanups.splice(0).map((cleanup) => cleanup())));

async function listen(onRequest) {
  const server = createServer(onRequest).listen(0, '127.0.0.1');
  cleanups.push(() => server.close().closeAllConnections());
  await once(server, 'listening');
  return Object.assign(server, { host: `127.0.0.1:${server.address().port}` });
}

test('each shard is resolved once, without Range, and its signed URL serves every range', async () => {
  const hub = await startHub();
  await inProcessUserOf(hub).setup();
  expect(hub.requests.filter(({ response }) => response.statusCode === 403)).toHaveLength(0);
  const resolves = hub.requests.filter(({ origin, path }) => origin === 'hub' && path.endsWith('.safetensors'));
  expect(resolves).toHaveLength(SHARDS.length);
});

test('the emulated hub binds a signed URL to the range that it was resolved with', async () => {
  const hub = await startHub();
  const get = (url, range) => fetch(url, { method: 'HEAD', headers: { range }, redirect: 'manual' });
  const signed = (await get(`${hub.endpoint}/test/k3-mini/resolve/main/${SHARDS[0]}`, 'bytes=0-7')).headers.get(
    'location',
  );
  expect([(await get(signed, 'bytes=0-7')).status, (await get(signed, 'bytes=8-9')).status]).toEqual([206, 403]);
});

test('a download goes on where every signed URL is refused, or HEAD is', async () => {
  const hub = await startHub({
    signedUses: 1,
    onBytes: () => void (hub.behaviour.refusesHead = hub.sent.bytes > SHARD_BYTES / 2),
  });
  await inProcessUserOf(hub).setup();
  expect(hub.requests.map(({ response }) => response.statusCode)).toEqual(expect.arrayContaining([403, 405]));
  expect(hub.sent.bytes).toBe(SHARD_BYTES);
});

test('a stale token is dropped for a public repository, with one warning that names its file', async () => {
  const hub = await startHub();
  const user = inProcessUserOf(hub);
  mkdirSync(user.env.HF_HOME);
  writeFileSync(join(user.env.HF_HOME, 'token'), 'hf_stale\n');
  const { stderr } = await user.setup('--stream');
  expect(stderr.match(/refused the token in .*token; going on without it/g)).toHaveLength(1);
  expect(stderr).not.toContain('hf_stale');
  hub.behaviour.token = 'hf_fresh';
  expectOneLine(await user.run('setup', '--full'), /gated.*valid token/);
});

test('HTTPS_PROXY is used with no experimental warning, and NO_PROXY is honoured', async () => {
  const [proxy, hub] = [await listen(), await listen()];
  const tunnels = [];
  proxy.on('connect', ({ url }, socket) => {
    tunnels.push(url);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  let direct = 0;
  hub.on('connection', () => direct++);
  const setup = (excluded) => {
    const env = {
      HTTPS_PROXY: `http://${proxy.host}`,
      https_proxy: '',
      NO_PROXY: excluded,
      no_proxy: '',
      NODE_OPTIONS: '',
    };
    const user = userOf({ endpoint: `https://${hub.host}` }, env);
    return user.run(...user.setupArgs);
  };
  expectOneLine(await setup(''), /cannot fetch/);
  expect([new Set(tunnels.splice(0)), direct]).toEqual([new Set([hub.host]), 0]);
  expectOneLine(await setup('127.0.0.1'), /cannot fetch/);
  expect([tunnels, direct > 0]).toEqual([[], true]);
});

const FILE = Buffer.alloc(200_000, 'abc');

/** Serves FILE, but answers GET in the manner that `faultOf` names for each request's number. */
async function faultyServer(faultOf) {
  let gets = 0;
  const { host } = await listen((request, response) => {
    if (request.method === 'HEAD') return response.end();
    const start = Number(/\d+/.exec(request.headers.range ?? '0'));
    const fault = faultOf(gets++);
    if (fault === 'silence') return;
    response.writeHead(206, { 'content-range': `bytes ${start}-${FILE.length - 1}/${FILE.length}` });
    if (!fault) return response.end(FILE.subarray(start));
    if (fault === 'one byte a connection')
      return response.write(FILE.subarray(start, start + 1), () => response.destroy());
    let at = start;
    const timer = setInterval(() => response.write(FILE.subarray(at, ++at)), 10);
    response.on('close', () => clearInterval(timer));
  });
  const hub = new HubClient(`http://${host}`, () => {}, 150);
  cleanups.push(() => hub.close());
  async function read(retries) {
    const bytes = Buffer.alloc(FILE.length);
    await new RemoteFile(hub, `${hub.endpoint}/file`, FILE.length, { retries }).read(0, bytes);
    return bytes;
  }
  return { hub, read };
}

test.each([
  ['trickle', /less than 64 KiB arrived in 0.15 s|no answer/],
  ['silence', /no answer in 0.15 s/],
  ['one byte a connection', /cannot fetch/],
])('a read ends when the server gives only %s', async (fault, message) => {
  await expect((await faultyServer(() => fault)).read(1)).rejects.toThrow(message);
});

test('a read that trickles goes on from its last byte on a new connection', async () => {
  const { read } = await faultyServer((request) => request === 0 && 'trickle');
  expect((await read(8)).equals(FILE)).toBe(true);
});

test('a small file that trickles ends too', async () => {
  const { hub } = await faultyServer(() => 'trickle');
  await expect(fetchConfig(hub, { repo: 'a/b', revision: 'main' })).rejects.toThrow(/arrived in 0.15 s|no answer/);
});
