// Starts the built server on a free loopback port, and talks to it as its users do.
import { spawnSync } from 'node:child_process';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll } from '@jest/globals';
import OpenAI from 'openai';
import { listeningUrl, ServerClient } from '../../bench/server/process.js';
import { K3_MINI, readVectors, startDeltafin } from './product.js';

export const MODEL = 'deltafin-kimi-k3';
export const NO_MEMO = ['--response-memo-entries', '0'];
/** Every pass reads its experts afresh, and nothing else is read. */
export const PLAIN_READS = ['--cache-gb', '0', '--prefetch', 'off', '--draft', 'off'];
export const slowDrive = (limit) => ['--drive', `${K3_MINI},limit=${limit}`, ...PLAIN_READS];

export const user = (content) => ({ role: 'user', content });
export const vector = (name) => readVectors('k3-mini').find((candidate) => candidate.name === name);
export const onPath = (program) =>
  spawnSync('sh', ['-c', 'command -v "$0"', program], { encoding: 'utf8' }).stdout.trim();

const children = [];
afterAll(() => children.forEach((child) => child.kill('SIGKILL')));

/** Polls until `check` gives something. */
export async function until(check) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(10)) {
    const result = await check();
    if (result) return result;
  }
  throw new Error(`still false after a minute: ${check}`);
}

export async function startServer(
  flags = [],
  { command = ['coordinate', '--port', '0'], apiKey = 'unused', env = {} } = {},
) {
  // The miniature gains little from more threads, which would only spin against the other test processes.
  const { child, output, exited } = startDeltafin([...command, '--threads', '1', ...flags], { env });
  children.push(child);
  const url = await until(() => {
    if (child.exitCode !== null) throw new Error(`the server exited with ${child.exitCode}: ${output.stderr}`);
    return listeningUrl(output.stdout);
  });
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
  const client = new ServerClient(url);
  return Object.assign(client, {
    child,
    output,
    exited,
    openai,
    chat: (body, options) => openai.chat.completions.create({ model: MODEL, ...body }, options),
    text: (body, options) => openai.completions.create({ model: MODEL, ...body }, options),
    until: (check) => until(async () => check(await client.metrics())),
    stop: () => (child.kill('SIGTERM'), exited),
  });
}

export async function collect(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}

/** `fetch` will not send a Host header of the caller's choice. */
export const rawRequest = (url, { body, ...options } = {}) =>
  new Promise((resolve, reject) => {
    request(url, options, async (response) => {
      const text = Buffer.concat(await collect(response)).toString();
      resolve({ status: response.statusCode, headers: response.headers, text });
    })
      .on('error', reject)
      .end(body);
  });
