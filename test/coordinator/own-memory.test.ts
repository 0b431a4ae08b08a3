// The engine on a device with memory of its own, which copies its experts and checks them only after it has used them.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { applyPlan, dataFilesOf, originalExperts, writeSpineOnly } from '../helpers/drives.js';
import { hasCuda, inProduct } from '../helpers/engine.js';
import { deltafin, K3_ODD, scratchFolder } from '../helpers/product.js';
import { onStandIn } from '../helpers/stand-in.js';

const REQUEST = ['--prompt-ids', '5', '--max-new', '8', '--temperature', '0.9', '--seed', '3', '--logprobs', '5'];
const REDONE = 'an expert did not match its checksum; computing again';

/** By step, an expert that no earlier step needs. */
function newcomersOf(trace) {
  const [seen, newcomers] = [new Set(), []];
  const lines = readFileSync(trace, 'utf8').trim().split('\n');
  for (const { step, layer, ids } of lines.map((line) => JSON.parse(line))) {
    for (const expert of ids.filter((id) => !seen.has(`${layer}/${id}`))) {
      seen.add(`${layer}/${expert}`);
      newcomers[step] = { layer, expert };
    }
  }
  return newcomers;
}

function flipBit(checkpoint, folder, { layer, expert }) {
  const { bytes } = [...originalExperts(checkpoint)].find((found) => found.layer === layer && found.expert === expert);
  for (const file of dataFilesOf(folder)) {
    const stored = readFileSync(file);
    const at = stored.indexOf(bytes.subarray(0, 64));
    if (at >= 0) writeFileSync(file, stored.fill(stored[at + 9] ^ 4, at + 9, at + 10));
  }
}

describe.each(hasCuda() ? ['a stand-in', 'CUDA'] : ['a stand-in'])('on %s', (kind) => {
  let runs = 0;
  const start = (args) => deltafin(args, kind === 'CUDA' ? {} : onStandIn({ seed: ++runs }));
  async function run(root, folder, flags = []) {
    const where = ['--device', kind === 'CUDA' ? 'cuda' : 'cpu', '--model-root', root, '--drive', folder];
    const { code, stdout, stderr } = await start(['run', '--json', '--draft', 'off', ...REQUEST, ...where, ...flags]);
    const { ids, top_logprobs } = code === 0 ? JSON.parse(stdout) : {};
    return { code, answer: { ids, top_logprobs }, stderr };
  }

  test('uploads from either cache, ahead of time or beside a streamed spine, change no bit', async () => {
    const [folder] = (await applyPlan(await openCheckpoint(K3_ODD), { count: 1 })).folders;
    const plain = await run(K3_ODD, folder, ['--cache-gb', '0', '--prefetch', 'off']);
    for (const [vramGb, layers] of [
      ['0.059', '7 in VRAM'],
      ['0.0566', '3 in VRAM, 4 in RAM'],
    ]) {
      const { answer, stderr } = await run(K3_ODD, folder, [
        '--pack-spine',
        'off',
        '--context',
        '32',
        '--vram-gb',
        vramGb,
      ]);
      expect(stderr).toContain(`layers: ${layers};`);
      expect(stderr).toMatch(/ VRAM budget .*expert cache.*\n.* RAM budget .*expert cache/);
      expect(stderr).not.toContain('checksum');
      expect(answer).toEqual(plain.answer);
    }
  });

  test('a wrong bit in the prompt’s pass or a later one is found, and the answer is computed again', async () => {
    const checkpoint = await openCheckpoint(K3_ODD);
    const [folder] = (await applyPlan(checkpoint, { count: 1 })).folders;
    const trace = join(scratchFolder(), 'trace.jsonl');
    const sound = await run(K3_ODD, folder, ['--router-trace', trace]);
    expect(sound.answer.ids).toHaveLength(8);
    expect(sound.stderr).not.toContain('checksum');

    const newcomers = newcomersOf(trace);
    for (const [step, flags] of [
      [2, []],
      [0, ['--cache-gb', '0']],
    ]) {
      const { layer, expert } = newcomers[step];
      flipBit(checkpoint, folder, newcomers[step]);
      const { answer, stderr } = await run(K3_ODD, folder, flags);
      expect(answer).toEqual(sound.answer);
      expect(stderr.split(REDONE)).toHaveLength(2);
      expect(stderr).toContain(`${folder} failed to read expert ${expert} of layer ${layer}: the bytes do not match`);
    }

    const { code, stderr } = await run(writeSpineOnly(checkpoint), folder);
    expect(code).toBe(1);
    expect(stderr).toMatch(/cannot read expert \d+ of layer \d+: .*do not match their checksum\n$/);
  });
});

test('requests that share a damaged pass all go on with their own bits, from saved states and with drafts', async () => {
  const checkpoint = await openCheckpoint(K3_ODD);
  const [folder] = (await applyPlan(checkpoint, { count: 1 })).folders;
  const options = { modelRoot: K3_ODD, drives: [folder], device: 'cpu', cacheGb: 0, parallel: 2, reuseState: true };
  const { sound, damaged, warnings } = await inProduct(
    async ({ input, withEngine }) => {
      const { readFileSync, writeFileSync } = process.getBuiltinModule('node:fs');
      const damage = () => input.files.forEach((file) => writeFileSync(file, readFileSync(file).fill(1)));
      const warnings = [];
      const onWarning = (warning) => warnings.push(warning);
      const request = { maxNew: 9, logprobs: 3, temperature: 1, seed: 1, ignoreStop: true };
      const answers = (onThirdToken) =>
        withEngine({ ...input.options, draft: 'ngram', draftWidth: 2, onWarning }, async (engine) => {
          const answer = async (promptIds, index) => {
            const generation = engine.generate({ ...request, promptIds });
            const tokens = [];
            for await (const token of generation) if (tokens.push(token) === 3 && index === 0) onThirdToken();
            return { tokens, cachedTokens: generation.stats.cachedTokens };
          };
          const all = await Promise.all(input.prompts.map(answer));
          const { counters, slots } = engine.status();
          return { all, prefilled: counters.prefilledTokens, resumed: counters.cachedTokens, busy: slots.busy };
        });
      return { sound: await answers(() => {}), damaged: await answers(damage), warnings };
    },
    {
      options,
      files: dataFilesOf(folder),
      prompts: [
        [5, 6, 7, 5, 6, 7, 5],
        [9, 8],
      ],
    },
    onStandIn(),
  );
  expect(damaged.all).toEqual(sound.all);
  expect(warnings.filter((warning) => warning.startsWith(REDONE))).toHaveLength(1);
  expect([sound.resumed, damaged.resumed, damaged.busy]).toEqual([0, 13, 0]);
  expect(damaged.prefilled).toBeGreaterThan(sound.prefilled);
});
