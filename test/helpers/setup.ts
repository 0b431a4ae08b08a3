// A hub on loopback that serves the small models, and a user who installs from it.
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync, copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect } from '@jest/globals';
import { EmulatedHub } from '../../bench/download/emulated-hub.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { packageRoot } from '../../support/package-root.js';
import { runInProcess } from './placement-commands.js';
import { writeBinFolder } from './drives.js';
import { K3_MINI, readVectors, runJson, scratchFolder, startDeltafin } from './product.js';

export const MINI_REPO = 'test/k3-mini';
export const DSPARK_MINI = join(packageRoot, 'test/models/dspark-mini');
export const QWEN_MINI = join(packageRoot, 'test/models/qwen3-mini');
export const SHARDS = readdirSync(K3_MINI).filter((name) => name.endsWith('.safetensors'));
export const SHARD_BYTES = SHARDS.reduce((total, name) => total + statSync(join(K3_MINI, name)).size, 0);

const hubs = [];
afterEach(() => hubs.splice(0).forEach((hub) => hub.close()));

/** `sent.bytes` counts the shards' bytes as they leave. */
export async function startHub(behaviour = {}, repos = {}) {
  const sent = { bytes: 0 };
  const onBytes = (name, offset, bytes) => {
    if (SHARDS.includes(name)) sent.bytes += bytes.length;
    return behaviour.onBytes?.(name, offset, bytes);
  };
  const hub = await EmulatedHub.start({ [MINI_REPO]: K3_MINI, ...repos }, { ...behaviour, onBytes });
  hubs.push(hub);
  return Object.assign(hub, { sent });
}

/** One home for all of a user's commands, each of which can reach `endpoint` only. */
export function userOf({ endpoint }, extraEnv = {}) {
  const folder = scratchFolder();
  const [home, root] = [join(folder, 'home'), join(folder, 'my models', 'k3')];
  const env = { HF_ENDPOINT: endpoint, DELTAFIN_HOME: home, HF_HOME: join(folder, 'hf'), ...extraEnv };
  const start = (...args) => startDeltafin(args, { env });
  const setupArgs = ['setup', '--repo', MINI_REPO, '--model-root', root];
  return {
    folder,
    home,
    root,
    env,
    setupArgs,
    start,
    drives: ['3GB/s', '2GB/s', '1GB/s'].flatMap((rate, at) => [
      '--drive',
      `${join(folder, `drive ${at}`)},rate=${rate},capacity=8MB`,
    ]),
    run: (...args) => start(...args).exited,
    setup: (...args) => succeeded(start(...setupArgs, ...args).exited),
  };
}

/** The same user, whose `setup` and `placement` commands run inside the test's process, which saves a start each. */
export function inProcessUserOf(hub, extraEnv = {}) {
  const user = userOf(hub, extraEnv);
  const run = (...args) => (/^(setup|placement)/.test(args[0]) ? runInProcess(args, user.env) : user.run(...args));
  return { ...user, run, setup: (...args) => succeeded(run(...user.setupArgs, ...args)) };
}

export async function succeeded(exited) {
  const result = await exited;
  expect(result).toMatchObject({ code: 0 });
  return result;
}

export function expectOneLine({ code, stderr }, pattern) {
  expect(stderr).toMatch(/^deltafin: .*\n$/);
  expect(stderr).toMatch(pattern);
  expect(code).toBe(1);
}

/** Runs the first `count` of k3-mini's vectors, and fails if the bundled copy stood in for the install. */
export async function expectVectors(options, args = [], count = 1) {
  const results = [];
  for (const vector of readVectors('k3-mini').slice(0, count)) {
    const limit = ['--max-new', String(vector.greedy_ids.length), '--logprobs', '5', '--device', 'cpu'];
    const result = await runJson([...args, '--prompt-ids', vector.prompt_ids.join(), ...limit], options);
    expect(result.ids).toEqual(vector.greedy_ids);
    const errors = vector.top_logprobs.flat().map((value, at) => Math.abs(value - result.top_logprobs.flat()[at]));
    expect(Math.max(...errors)).toBeLessThan(2e-2);
    expect(result.stats.drives.map(({ path }) => path)).not.toContain(K3_MINI);
    results.push(result);
  }
  return results;
}

/** k3-mini as upstream's setup leaves it. */
export async function writeUpstreamInstall(hasExpert = () => true) {
  const root = scratchFolder();
  const checkpoint = await openCheckpoint(K3_MINI);
  for (const folder of ['k3-meta', 'k3-resident/tensors']) mkdirSync(join(root, folder), { recursive: true });
  for (const name of ['config.json', 'generation_config.json', 'tokenizer_config.json', 'tiktoken.model']) {
    copyFileSync(join(K3_MINI, name), join(root, 'k3-meta', name));
  }
  const shards = new Map(SHARDS.map((name) => [join(K3_MINI, name), readFileSync(join(K3_MINI, name))]));
  for (const [name, { file, offset, bytes }] of checkpoint.spine) {
    const tensor = shards.get(file).subarray(offset, offset + bytes);
    writeFileSync(join(root, 'k3-resident/tensors', `language_model.${name}`), tensor);
  }
  writeBinFolder(checkpoint, hasExpert, join(root, 'k3-experts'));
  return { root, checkpoint };
}

/** Every file under a folder, with its size and time. */
export const snapshotOf = (folder) =>
  readdirSync(folder, { recursive: true })
    .sort()
    .map((name) => [name, statSync(join(folder, name))])
    .map(([name, { size, mtimeMs }]) => `${name} ${size} ${mtimeMs}`);

export function flipByte(file, offset) {
  const bytes = readFileSync(file);
  bytes[offset < 0 ? bytes.length + offset : offset] ^= 0xff;
  writeFileSync(file, bytes);
}
