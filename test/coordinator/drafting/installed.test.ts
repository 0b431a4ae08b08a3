import { cpSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from '@jest/globals';
import { findDrafters } from '../../../coordinator/drafting/index.js';
import { openCheckpoint } from '../../../model/checkpoint.js';
import { findDraftModels } from '../../../setup/open/drafters.js';
import { copyModel, inProduct, sharedDeltafin, sharedRunJson } from '../../helpers/engine.js';
import { DSPARK_MINI, editJson, QWEN_MINI } from '../../helpers/model.js';
import { K3_MINI, K3_ODD, readVectors, scratchFolder } from '../../helpers/product.js';

const [FRANCE] = readVectors('k3-mini');
const RUN = ['--prompt', FRANCE.prompt, '--max-new', '17', '--threads', '1'];

test('drafters beside the model, or in deltafin’s home, are found on their own', async () => {
  const [root, home] = [copyModel(K3_MINI), scratchFolder()];
  cpSync(DSPARK_MINI, join(root, 'k3-draft-dspark'), { recursive: true });
  cpSync(QWEN_MINI, join(home, 'k3-draft-qwen3-0.6b-base'), { recursive: true });
  for (const draft of ['auto', 'qwen']) {
    const { ids, stats } = await sharedRunJson([...RUN, '--model-root', root, '--draft', draft, '--draft-width', '4'], {
      env: { DELTAFIN_HOME: home },
    });
    expect(ids).toEqual(FRANCE.greedy_ids);
    expect(stats.drafts_accepted).toBeGreaterThan(3);
    expect(stats.drafts_proposed).toBeGreaterThan(stats.drafts_accepted);
  }
});

test('another model’s drafter in deltafin’s home is passed over in silence', async () => {
  const home = scratchFolder();
  cpSync(DSPARK_MINI, join(home, 'k3-draft-dspark'), { recursive: true });
  const { code, stderr } = await sharedDeltafin(['run', ...RUN, '--model-root', K3_ODD], {
    env: { DELTAFIN_HOME: home },
  });
  expect([code, stderr]).toEqual([0, expect.not.stringContaining('drafter')]);
});

test.each([
  ['DSpark is not installed', () => ['--draft', 'dspark']],
  [
    'could not be loaded',
    () => {
      const folder = copyModel(QWEN_MINI);
      rmSync(join(folder, 'tokenizer.json'));
      return ['--draft', 'qwen', '--draft-model', folder];
    },
  ],
])('K3 goes on alone after the warning "%s"', async (warning, flags) => {
  const { code, stdout, stderr } = await sharedDeltafin(['run', '--json', ...RUN, ...flags()]);
  expect([code, stderr]).toEqual([0, expect.stringContaining(warning)]);
  expect(JSON.parse(stdout)).toMatchObject({ ids: FRANCE.greedy_ids, stats: { drafts_proposed: 0 } });
});

const mini = await openCheckpoint(K3_MINI);
let warnings;
beforeEach(() => void (warnings = []));
const find = (options) =>
  findDrafters({ checkpoint: mini, findDraftModels: (...args) => findDraftModels(mini, ...args) }, options, (line) =>
    warnings.push(line),
  );

test.each([
  ['does not exist', (folder) => rmSync(folder, { recursive: true })],
  ['is truncated', (folder) => truncateSync(join(folder, 'model.safetensors'), 100_000)],
  [
    'made for another model',
    (folder) => editJson(join(folder, 'config.json'), (config) => (config.target_num_hidden_layers = 93)),
  ],
  [
    'must be k3_dspark or qwen3',
    (folder) => editJson(join(folder, 'config.json'), (config) => (config.model_type = 'llama')),
  ],
  ['config.json calls for', (folder) => editJson(join(folder, 'config.json'), (config) => (config.markov_rank = 32))],
  ['holds Qwen3, not DSpark', (folder) => cpSync(QWEN_MINI, folder, { recursive: true })],
])('a drafter that %s is left out', async (warning, damage) => {
  const draftModel = copyModel(DSPARK_MINI);
  damage(draftModel);
  const { needs } = await find({ draft: 'dspark', draftModel });
  expect([needs, warnings]).toEqual([
    { bytes: 0, observerBytes: 0, drafterCacheWidths: [], maxWidth: (await find({ draft: 'off' })).needs.maxWidth },
    [expect.stringContaining(warning)],
  ]);
});

test('a drafter that does not fit gives way, and lookup stays', async () => {
  // Every sequence needs a cache of Qwen's, which together outgrow their share of the budget.
  const options = {
    modelRoot: K3_MINI,
    draftModel: QWEN_MINI,
    device: 'cpu',
    parallel: 64,
    context: 64,
    ramGb: 0.75,
    draftWidth: 2,
  };
  const result = await inProduct(
    ({ input: { options, promptIds }, withEngine, collect }) => {
      const warnings = [];
      return withEngine({ ...options, draft: 'auto', onWarning: (line) => warnings.push(line) }, async (engine) => {
        const tokens = await collect(engine.generate({ promptIds, maxNew: 17 }));
        return { ids: tokens.map(({ id }) => id), warnings, ...engine.status().counters };
      });
    },
    { options, promptIds: FRANCE.prompt_ids },
  );
  expect(result.warnings).toContainEqual(
    expect.stringMatching(/^Qwen3 in .* does not fit in memory; going on without it$/),
  );
  expect(result.ids).toEqual(FRANCE.greedy_ids);
  expect(result.draftsProposed).toBeGreaterThan(0);
});
