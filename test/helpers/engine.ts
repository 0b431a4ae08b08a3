// Runs the built engine in a process of its own: its threads and typed arrays do not mix with jest's realm.
import { chmodSync, cpSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { packageRoot } from '../../support/package-root.js';
import { loadAddon } from '../../support/addons.js';
import { scratchFolder, startNode } from './product.js';

const built = (module) => JSON.stringify(pathToFileURL(join(packageRoot, 'dist', module)).href);

/**
 * Evaluates `body` there and returns its result. It cannot see this file's variables, only its argument:
 * `{ input, load, withEngine, collect }`.
 */
export async function inProduct(body, input = {}, options = {}) {
  const script = `
    import { openEngine } from ${built('setup/open/engine.js')};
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
    const input = ${JSON.stringify(input)};
    console.log(JSON.stringify(await (${body})({ input, load, withEngine, collect })));`;
  const file = join(scratchFolder(), 'script.mjs');
  writeFileSync(file, script);
  const { code, stdout, stderr } = await startNode([file], options).exited;
  if (code !== 0) throw new Error(`the script exited with ${code}: ${stderr}`);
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
