import { copyFileSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { readState, readStateHeader } from '../../coordinator/saved-state/state-file.js';
import { packageRoot } from '../../support/package-root.js';
import { inSharedProduct, randomIds } from '../helpers/engine.js';
import { K3_MINI, K3_ODD, scratchFolder } from '../helpers/product.js';

const [A, B, C] = [1, 2, 3].map((seed) => randomIds(20, seed));
const AB = { promptIds: [...A, ...B, 7], boundaries: [20, 40] };
const AC = { promptIds: [...A, ...C, 7], boundaries: [20, 40] };

const converse = (options, requests) =>
  inSharedProduct(
    async ({ input, withEngine, collect }) => {
      const warnings = [];
      const turns = await withEngine({ ...input.options, onWarning: (line) => warnings.push(line) }, async (engine) => {
        const results = [];
        for (const request of input.requests) {
          const generation = engine.generate({ ...request, maxNew: 3, logprobs: 3, ignoreStop: true });
          results.push({ tokens: await collect(generation), cached: generation.stats.cachedTokens });
        }
        return results;
      });
      return { tokens: turns.map(({ tokens }) => tokens), cached: turns.map(({ cached }) => cached), warnings };
    },
    { options: { modelRoot: K3_ODD, ...options }, requests },
  );

let fresh;
beforeAll(async () => (fresh = (await converse({}, [AB, AC])).tokens), 120_000);

test('an edit, a regeneration and a next turn resume, with the bits of a fresh run', async () => {
  const next = { promptIds: [...AB.promptIds, ...fresh[0].map(({ id }) => id), ...C] };
  const { tokens, cached } = await converse({ reuseState: true }, [AB, AC, AB, next]);
  expect(cached).toEqual([0, 20, 40, 43]);
  expect(tokens).toEqual([fresh[0], fresh[1], fresh[0], ...(await converse({}, [next])).tokens]);
});

test('states survive a restart, private to the user and of no use to another model', async () => {
  const stateDir = join(scratchFolder(), 'states');
  await converse({ stateDir }, [AB]);
  const modes = [stateDir, ...readdirSync(stateDir).map((name) => join(stateDir, name))].map(
    (path) => statSync(path).mode & 0o777,
  );
  expect(modes).toEqual([0o700, 0o600, 0o600, 0o600]);
  expect((await converse({ stateDir, modelRoot: K3_MINI }, [AB])).cached).toEqual([0]);
  expect(await converse({ stateDir }, [AB, AC])).toMatchObject({ tokens: fresh, cached: [40, 20] });
});

test('torn and corrupt states are discarded with a warning, and other files are left alone', async () => {
  const stateDir = scratchFolder();
  await converse({ stateDir }, [AB]);
  const bySize = readdirSync(stateDir)
    .map((name) => join(stateDir, name))
    .sort((a, b) => statSync(a).size - statSync(b).size);
  const corrupt = readFileSync(bySize[1]);
  corrupt[corrupt.length - 100] ^= 1;
  writeFileSync(bySize[1], corrupt);
  copyFileSync(bySize[2], `${bySize[2]}.part`);
  truncateSync(bySize[2], 5000);
  writeFileSync(join(stateDir, 'notes.state'), 'mine');

  const { tokens, cached, warnings } = await converse({ stateDir }, [AB]);
  expect([tokens, cached]).toEqual([[fresh[0]], [20]]);
  expect(warnings.filter((line) => line.includes('damaged'))).toHaveLength(2);
  expect(readdirSync(stateDir).filter((name) => !/^[0-9a-f]+\.state$/.test(name))).toEqual(['notes.state']);
});

test('the folder stays within its limit', async () => {
  const stateDir = scratchFolder();
  await converse({ stateDir, stateDirGb: 0.002 }, [AB, AC]);
  const sizes = readdirSync(stateDir).map((name) => statSync(join(stateDir, name)).size);
  expect(sizes).toHaveLength(2);
  expect(sizes[0] + sizes[1]).toBeLessThan(2e6);
});

test('a version 1 state file opens', async () => {
  const path = join(packageRoot, 'test/fixtures/saved-state-v1.state');
  const header = await readStateHeader(path);
  expect([header.owner, [...header.ids]]).toEqual(['fixture bf16 cpu  576', [3, 70000, 5]]);
  const state = new Float32Array(5000);
  expect(await readState(path, header, [new Uint8Array(state.buffer)])).toBe(true);
  expect([...state]).toEqual([...state.keys()]);
});

test('no more than 64 states are kept, however many requests share a pass', async () => {
  const most = await inSharedProduct(
    ({ input, withEngine, collect }) =>
      withEngine(input.options, async (engine) => {
        let most = 0;
        const generate = async (promptIds) => {
          await collect(engine.generate({ promptIds, boundaries: [1, 2, 3], maxNew: 1 }));
          most = Math.max(most, engine.status().savedStates.count);
        };
        await Promise.all(input.prompts.map(generate));
        return most;
      }),
    {
      options: { modelRoot: K3_ODD, parallel: 16, stateDir: scratchFolder() },
      prompts: Array.from({ length: 48 }, (_, index) => [index, 1, 2, 3]),
    },
  );
  expect(most).toBe(64);
});
