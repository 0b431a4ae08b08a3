import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { writeSyntheticCheckpoint } from '../../../bench/synth/checkpoint.js';
import { CaseRun } from '../../../gpu-worker/conformance/case-run.js';
import { openBackend } from '../../../gpu-worker/backend/device.js';
import { matrix } from '../../../gpu-worker/backend/tensor.js';
import { openCheckpoint } from '../../../model/checkpoint.js';
import { packageRoot } from '../../../support/package-root.js';
import { applyPlan } from '../../helpers/drives.js';
import { builtFile, conformanceOf, packageWith } from '../../helpers/metal.js';
import { deltafin, K3_ODD, readVectors, scratchFolder, testIf } from '../../helpers/product.js';
import { k31Odd, VECTORS as K31_VECTORS } from '../../k31/models.js';
import { batchingCases } from './batching.js';
import { EMULATED_ADDON as addon, needsEmulation, onLinux } from './emulated.js';

/** Runs k3-odd on Metal with a package's `deltafin`. Its runs share a home, so only the first checks the device. */
function metalRunner(command, env = { DELTAFIN_HOME: scratchFolder() }) {
  return async (promptIds, maxNew, ...flags) => {
    const request = ['--prompt-ids', promptIds.join(), '--max-new', `${maxNew}`, '--json', '--logprobs', '5'];
    const result = await command(['run', '--device', 'metal', '--model-root', K3_ODD, ...request, ...flags], { env });
    expect(result).toMatchObject({ code: 0 });
    return { ...JSON.parse(result.stdout), stderr: result.stderr };
  };
}

function expectVector(answer, vector) {
  expect(answer).toMatchObject({ ids: vector.greedy_ids, top_ids: vector.top_ids });
  const errors = answer.top_logprobs.flat().map((value, at) => Math.abs(value - vector.top_logprobs.flat()[at]));
  expect(Math.max(...errors)).toBeLessThan(1e-3);
}

const VECTORS = readVectors('k3-odd');

describe('the shipped shaders, emulated', () => {
  const open = (ordinal) =>
    new (createRequire(import.meta.url)(addon).Backend)({ threads: 0, ordinal, instructionSet: '' });
  const env = { DELTAFIN_HOME: scratchFolder() };
  let copy, run;
  needsEmulation(() => {
    copy = packageWith({ metal: addon });
    run = metalRunner(copy.deltafin, env);
  });

  // The check of a new GPU is the suite's standard level. Running it here spares the first `run` from repeating it.
  onLinux('pass the conformance suite', async () => {
    const source = `
      import { judgeGpu } from './dist/gpu-worker/backend/probe/trust.js';
      console.log((await judgeGpu('metal', 0)).kernelSet === '' ? 'passed' : 'failed');`;
    const { stdout, stderr } = await copy.node(source, { env });
    if (stdout !== 'passed\n') await conformanceOf(addon, 'standard'); // This names the cases that failed.
    expect(stdout + stderr).toBe('passed\n');
  });

  for (const [name, body] of Object.entries(batchingCases)) {
    onLinux(name, () => {
      const backend = open(0);
      try {
        body(new CaseRun(backend, name));
      } finally {
        backend.close();
      }
    });
  }

  onLinux('report failed command buffers once, and then work again', () => {
    const backend = open(2);
    const [tensor, got] = [matrix(backend.allocate(8), 0, 1, 2), new Float32Array(2)];
    // Enough launches for two command buffers.
    for (let launch = 0; launch < 200; launch++) backend.fill(tensor, 1);
    expect(() => backend.read(tensor.buffer, 0, got)).toThrow('the GPU failed: emulated fault');
    backend.fill(tensor, 2);
    backend.read(tensor.buffer, 0, got);
    expect([...got]).toEqual([2, 2]);
    backend.close();
  });

  for (const vector of VECTORS) {
    onLinux(`reproduce k3-odd on ${vector.name}`, async () => {
      const answer = await run(vector.prompt_ids, vector.greedy_ids.length, '--draft', 'off');
      expect(answer.stderr).toContain('Emulated Metal');
      expectVector(answer, vector);
    });
  }

  // Two of the vectors are enough, since the conformance suite covers each new kernel.
  onLinux('reproduce k31-odd, whose attention is sparse', async () => {
    const root = k31Odd();
    const vectors = K31_VECTORS.filter(({ prompt_ids: ids }) => ids.length < 100).slice(-2);
    expect(vectors).toHaveLength(2);
    for (const vector of vectors) {
      expectVector(await run(vector.prompt_ids, vector.greedy_ids.length, '--model-root', root), vector);
    }
  });

  // The prompt is long enough for packed weights to be unpacked into panels, and the drafts for every narrower kernel.
  onLinux('give the same bits whatever the drafts, the cache and the packing of the spine', async () => {
    const promptIds = [...Array(17).fill([57, 110, 152, 53]).flat(), 101];
    const plain = await run(promptIds, 8, '--draft', 'off', '--cache-gb', '0', '--pack-spine', 'off');
    const drafted = await run(promptIds, 8, '--draft', 'ngram', '--draft-width', '5', '--pack-spine', 'on');
    expect([plain, drafted].map(({ stderr }) => stderr.includes('packed BF16 spine'))).toEqual([false, true]);
    expect(plain.top_logprobs.flat()).toHaveLength(40);
    expect(drafted.top_logprobs).toEqual(plain.top_logprobs);
  });

  // k3-odd's experts are too small to pack.
  onLinux('give the same bits from packed experts', async () => {
    const out = join(scratchFolder(), 'model');
    const overrides = { routed_expert_hidden_size: 1024, moe_intermediate_size: 512, num_experts_per_token: 2 };
    await writeSyntheticCheckpoint({ out, layers: 2, experts: 3, vocab: 512, narrow: true, overrides });
    const { plan, folders } = await applyPlan(await openCheckpoint(out), { count: 1, share: 0.95, packExperts: 'on' });
    const raw = await run([1, 2, 3], 2, '--model-root', out);
    const packed = await run([1, 2, 3], 2, '--model-root', out, '--placement', plan);
    expect(packed.stats.drives.filter(({ bytes }) => bytes > 0)).toMatchObject([{ path: folders[0] }]);
    expect(raw.top_logprobs.flat()).toHaveLength(10);
    expect(packed.top_logprobs).toEqual(raw.top_logprobs);
  });
});

// C++ drops Metal's attributes and address spaces, so the emulation cannot see these mistakes.
describe('the shader source', () => {
  const folder = join(packageRoot, 'native/metal/shaders');
  const source = readdirSync(folder)
    .map((name) => readFileSync(join(folder, name), 'utf8'))
    .join('\n')
    .replace(/\/\/.*|\\\n/g, '');
  const buffersOf = (macro) => source.match(`#define ${macro} (.*)`)[1];

  test('numbers each kernel’s buffers in the order that the host binds them', () => {
    const signatures = [...source.matchAll(/kernel void \w+\(([^{]*),\s*PLACE\)/g)];
    expect(signatures).toHaveLength(source.split('kernel void').length - 1);
    for (const [, list] of signatures) {
      const parameters = list
        .replace(/\w+_BUFFERS/, buffersOf)
        .split(',')
        .map((text) => text.trim());
      if (parameters.at(-1).startsWith('threadgroup ')) expect(parameters.pop()).toMatch(/\[\[threadgroup\(0\)]]$/);
      parameters.forEach((text, index) => expect(text).toContain(`[[buffer(${index})]]`));
    }
  });

  test('gives every pointer and reference an address space', () => {
    const declarations = source.match(/(\w+\s+){0,2}\w+[*&](?=[ )])/g);
    expect(declarations.length).toBeGreaterThan(100);
    expect(declarations.filter((text) => !/\b(device|constant|thread|threadgroup)\s/.test(text))).toEqual([]);
  });
});

/** A device that is there but fails to open is the tests' to report. */
function hasMetalDevice() {
  if (!existsSync(builtFile('metal.node'))) return false;
  try {
    openBackend({ name: 'metal', options: { threads: 0, ordinal: 0, instructionSet: '' } }).close();
    return true;
  } catch (error) {
    return !error.message.startsWith('no Metal device');
  }
}

describe('the real Metal backend', () => {
  const onMac = testIf(hasMetalDevice(), 'it needs Apple silicon, outside a virtual machine');

  onMac('passes the conformance suite', async () => {
    expect(await conformanceOf('metal', 'standard')).toHaveLength(2);
  });

  onMac('reproduces k3-odd', async () => {
    const run = metalRunner(deltafin);
    for (const vector of VECTORS) expectVector(await run(vector.prompt_ids, vector.greedy_ids.length), vector);
  });
});
