// Runs the built engine in a process of its own: its threads and typed arrays do not mix with jest's realm.
import { chmodSync, cpSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';
import { afterAll, expect } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { loadAddon } from '../../support/addons.js';
import { scratchFolder, startNode } from './product.js';

const built = (module) => JSON.stringify(pathToFileURL(join(packageRoot, 'dist', module)).href);

function writeScript(main) {
  const file = join(scratchFolder(), 'script.mjs');
  writeFileSync(
    file,
    `import { openEngine } from ${built('setup/open/engine.js')};
    const load = (module) => import(new URL(module, ${built('index.js')}).href);
    async function withEngine(options, use) {
      const engine = await openEngine({ draft: 'off', onWarning: () => {}, ...options });
      try { return await use(engine); } finally { await engine.close(); }
    }
    async function collect(generation) {
      const tokens = [];
      for await (const token of generation) tokens.push(token);
      return tokens;
    }
    ${main}`,
  );
  return file;
}

/**
 * Evaluates `body` in a new process and returns its result. It cannot see this file's variables, only its argument:
 * `{ input, load, withEngine, collect }`.
 */
export async function inProduct(body, input = {}, options = {}) {
  const script = writeScript(`const input = ${JSON.stringify(input)};
    console.log(JSON.stringify(await (${body})({ input, load, withEngine, collect })));`);
  const { code, stdout, stderr } = await startNode([script], options).exited;
  if (code !== 0) throw new Error(`the script exited with ${code}: ${stderr}`);
  return JSON.parse(stdout);
}

const SERVE_BODIES = `import { createInterface } from 'node:readline';
  for await (const line of createInterface({ input: process.stdin })) {
    const { body, input, env } = JSON.parse(line);
    const before = { ...process.env };
    Object.assign(process.env, env);
    const evaluate = async () => ({ result: await eval(body)({ input, load, withEngine, collect }) });
    const answer = await evaluate().catch((error) => ({ error: String(error?.stack ?? error) }));
    for (const name in env) name in before ? (process.env[name] = before[name]) : delete process.env[name];
    console.log(JSON.stringify(answer));
  }`;

let shared;
afterAll(async () => {
  if (!shared) return;
  shared.child.stdin.end();
  // It exits by itself only if every engine has let go of its threads and timers.
  expect((await shared.exited).code).toBe(0);
}, 60_000);

/**
 * As `inProduct`, but in one process for the whole test file, which spares loading the product each time. Calls run in
 * turn. `body` must leave the process as it found it.
 */
export async function inSharedProduct(body, input = {}, { env = {} } = {}) {
  shared ??= startNode([writeScript(SERVE_BODIES)], { input: null });
  shared.answers ??= createInterface({ input: shared.child.stdout })[Symbol.asyncIterator]();
  shared.child.stdin.write(`${JSON.stringify({ body: `(${body})`, input, env })}\n`);
  const { value, done } = await shared.answers.next();
  if (done) throw new Error(`the shared process has exited: ${shared.output.stderr}`);
  const { result, error } = JSON.parse(value);
  if (error) throw new Error(error);
  return result;
}

/** Runs the command line's own main module in the shared process. The command must not read stdin. */
export const sharedDeltafin = (args, options = {}) =>
  inSharedProduct(
    async ({ input: args, load }) => {
      const output = { stdout: '', stderr: '' };
      const streams = Object.keys(output);
      for (const name of streams) process[name].write = (text) => Boolean((output[name] += text));
      process.argv = [process.execPath, 'deltafin', ...args];
      try {
        await load(`cli/main.js?${performance.now()}`);
        return { code: process.exitCode ?? 0, ...output };
      } finally {
        for (const name of streams) delete process[name].removeAllListeners('error').write;
        process.exitCode = 0;
      }
    },
    args,
    options,
  );

/** The object that `run --json` prints, from the shared process. */
export async function sharedRunJson(args, options = {}) {
  const { code, stdout, stderr } = await sharedDeltafin(['run', '--json', ...args], options);
  if (code !== 0) throw new Error(`deltafin run exited with ${code}: ${stderr}`);
  return JSON.parse(stdout);
}

export function hasCuda() {
  try {
    new (loadAddon('cuda').Backend)({ threads: 0, ordinal: 0, instructionSet: '' }).close();
    return true;
  } catch {
    return false;
  }
}

export function copyModel(root) {
  const copy = join(scratchFolder(), 'model');
  cpSync(root, copy, { recursive: true });
  for (const name of readdirSync(copy)) chmodSync(join(copy, name), 0o644);
  return copy;
}

/** Ids for k3-odd, the same for the same seed. */
export function randomIds(count, seed = 1) {
  let state = seed;
  return Array.from({ length: count }, () => (state = (state * 48271) % 2147483647) % 256);
}
