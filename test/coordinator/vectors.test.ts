import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { readSafetensorsHeader } from '../../model/safetensors.js';
import { loadAddon } from '../../support/addons.js';
import { hasCuda, inSharedProduct, sharedRunJson } from '../helpers/engine.js';
import { K3_MINI, K3_ODD, readVectors, scratchFolder, testIf } from '../helpers/product.js';

const MODELS = [
  { name: 'k3-odd', modelRoot: K3_ODD, tolerance: 1e-3 },
  { name: 'k3-mini', modelRoot: K3_MINI, tolerance: 2e-2 },
];

async function expectVectors({ name, modelRoot, tolerance }, device, env = {}) {
  const vectors = readVectors(name);
  const answers = await inSharedProduct(
    ({ input, withEngine, collect }) =>
      withEngine(input.options, async (engine) => {
        const results = [];
        for (const request of input.requests) results.push(await collect(engine.generate(request)));
        return results;
      }),
    {
      options: { modelRoot, device },
      requests: vectors.map((vector) => ({
        promptIds: vector.prompt_ids,
        maxNew: vector.greedy_ids.length,
        logprobs: 5,
      })),
    },
    { env },
  );
  for (const [index, vector] of vectors.entries()) {
    const tokens = answers[index];
    expect(tokens.map(({ id }) => id)).toEqual(vector.greedy_ids);
    const errors = tokens.flatMap(({ logprobs }, step) =>
      logprobs.topLogprobs.map((value, rank) => Math.abs(value - vector.top_logprobs[step][rank])),
    );
    expect(Math.max(...errors)).toBeLessThan(tolerance);
    expect(tokens.map(({ logprobs }) => logprobs.topIds)).toEqual(vector.top_ids);
  }
}

describe.each(MODELS)('the vectors of $name', (model) => {
  test.each(loadAddon('cpu').instructionSets())('pass on the CPU with %s', (instructionSet) =>
    expectVectors(model, 'cpu', { DELTAFIN_CPU_ISA: instructionSet }),
  );
  testIf(hasCuda(), 'no CUDA device')('pass on CUDA', () => expectVectors(model, 'cuda'));
});

test('the router trace has the reference’s routes, in upstream’s format', async () => {
  const file = join(packageRoot, 'test/vectors/k3-odd-layers.safetensors');
  const { tensors } = await readSafetensorsHeader(file);
  const values = (name) => {
    const { offset, bytes } = tensors.get(name);
    return [...new Float32Array(Uint8Array.from(readFileSync(file).subarray(offset, offset + bytes)).buffer)];
  };
  const trace = join(scratchFolder(), 'trace.jsonl');
  await sharedRunJson([
    '--model-root',
    K3_ODD,
    '--prompt-ids',
    values('ids').join(),
    '--max-new',
    '2',
    '--router-trace',
    trace,
  ]);

  const lines = readFileSync(trace, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  const rowsOf = (flat) => Array.from({ length: flat.length / 16 }, (_, row) => flat.slice(16 * row, 16 * row + 16));
  const prefill = lines.filter(({ step }) => step === 0);
  expect(prefill.flatMap(({ ids }) => rowsOf(ids).flatMap((row) => row.sort((a, b) => a - b)))).toEqual(
    values('routes'),
  );
  expect(lines.filter(({ step }) => step === 1).map(({ layer, ids }) => [layer, ids.length])).toEqual(
    [1, 2, 3, 4, 5, 6].map((layer) => [layer, 16]),
  );
  for (const shares of lines.flatMap(({ w }) => rowsOf(w))) expect(shares.reduce((a, b) => a + b)).toBeCloseTo(1, 3);
});
