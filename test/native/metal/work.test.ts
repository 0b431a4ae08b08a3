// How much each launch loads and computes at K3's shapes, from the emulation's survey.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect } from '@jest/globals';
import { packageRoot } from '../../../support/package-root.js';
import { sum } from '../../../support/units.js';
import { needsEmulation, onEmulation, onLinux } from './emulated.js';

const KERNEL_SETS = ['tuned', 'plain'];
const [HIDDEN, WIDE, HEADS, LATENT, INNER] = [7168, 12288, 96, 3584, 3072];

/** Launches one operation on memory that is only reserved, and returns its launches. */
async function operate({ backend, load, input: [operation, rows, ...sizes], readLog }) {
  const { matrix, packedMatrix, sliceCols, splitHeads } = await load('gpu-worker/backend/tensor.js');
  const tensor = (count, heads, cols, type = 4) =>
    splitHeads(matrix(backend.allocate(count * heads * cols * type), 0, count, heads * cols, type), heads);
  const product = (weights, scales = null) =>
    backend.matmul(
      tensor(rows, weights.heads, weights.rows),
      tensor(rows, weights.heads, weights.cols),
      weights,
      scales,
      true,
    );
  const operations = {
    bf16: (outputs, cols, heads = 1) => product(tensor(outputs, heads, cols, 2)),
    int8: (outputs, cols) => product(tensor(outputs, 1, cols, 1), tensor(outputs, 1, 1)),
    packed(outputs, cols) {
      const bytes = Math.ceil((outputs * cols * 2 * 0.712) / 16) * 16;
      product(packedMatrix(backend.allocate(bytes), 0, bytes, outputs, cols));
    },
    expert(latent, inner) {
      const pieces = [{ buffer: backend.allocate((51 * latent * inner) / 32), offset: 0, blocks: 51 }];
      const outputs = Int32Array.from({ length: rows }, (_, row) => row);
      backend.experts(tensor(rows, 1, latent), tensor(rows, 1, latent), [{ pieces, outputs }], inner, 4, 25);
    },
    attend(positions) {
      const keys = tensor(positions, 1, 576);
      backend.attend(tensor(rows, 96, 512), tensor(rows, 96, 576), keys, sliceCols(keys, 0, 512), 0.07, true);
    },
    select(positions) {
      const ids = tensor(rows, 1, 2048);
      backend.selectKeys(ids, tensor(rows, 64, 128), tensor(rows, 64, 1), tensor(positions, 1, 128));
    },
    copyBytes: (bytes) => backend.copyBytes(0, backend.allocate(bytes), 0, backend.allocate(bytes), 0, bytes),
    async others() {
      const { LONG_CASES } = await load('bench/kernels/cases.js');
      const data = { inputs: { tensor }, outputs: { tensor } };
      const cases = LONG_CASES.filter(({ name, flops }) => !flops && name.endsWith(` ${rows} rows`));
      for (const entry of cases) entry.prepare(backend, data)();
    },
  };
  await operations[operation](...sizes);
  return readLog().filter(({ kernel }) => kernel);
}

const launchesOf = (input, options) => onEmulation(operate, { input, ...options });
const countedLoads = (launches) =>
  sum(launches.map(({ groups, counted }) => (counted.loadedBytes * groups) / counted.groups));
const declaredLoads = (launches) => sum(launches.map(({ groups, declared }) => declared.loadedBytes * groups));

needsEmulation();

describe('loads from device memory for each multiply-add', () => {
  // All of a product's whole tiles load alike, so one threadgroup stands for its launch.
  for (const [format, outputs, cols, heads = 1] of [
    ['bf16', WIDE, HIDDEN],
    ['bf16', 896, HIDDEN],
    ['bf16', 512, 128, HEADS],
    ['packed', WIDE, HIDDEN],
    ['int8', HIDDEN, WIDE],
  ]) {
    onLinux(`are at most 0.25 bytes in a ${format} product of 1,024 rows by ${heads}×${outputs}×${cols}`, async () => {
      const launches = await launchesOf([format, 1024, outputs, cols, heads], { samples: 1 });
      const perMultiplyAdd = countedLoads(launches) / (1024 * heads * outputs * cols);
      expect(perMultiplyAdd).toBeLessThanOrEqual(0.25);
      expect(perMultiplyAdd).toBeGreaterThan(0.14);
    });
  }

  onLinux('are at most 0.25 bytes in an expert', async () => {
    const launches = await launchesOf(['expert', 64, LATENT, INNER], { samples: 1 });
    expect(countedLoads(launches) / (64 * 3 * LATENT * INNER)).toBeLessThanOrEqual(0.25);
  });

  onLinux('are at most 0.5 bytes in attention, when decoding and in a prompt', async () => {
    const multiplyAdds = (rows, positions) => HEADS * (576 + 512) * rows * (positions - (rows - 1) / 2);
    const decoding = await launchesOf(['attend', 1, 8192], { samples: 2 });
    expect(countedLoads(decoding) / multiplyAdds(1, 8192)).toBeLessThanOrEqual(0.5);
    // A prompt's threadgroups see different numbers of keys, so this takes the bound that each launch declares.
    const prompt = await launchesOf(['attend', 1024, 1024], { samples: 0 });
    expect(declaredLoads(prompt) / multiplyAdds(1024, 1024)).toBeLessThanOrEqual(0.5);
  });

  onLinux('are counted rightly: the plain kernels, which share nothing, load 1.25 and 4 bytes', async () => {
    const options = { samples: 1, kernelSet: 'plain' };
    const product = await launchesOf(['bf16', 1024, 896, HIDDEN], options);
    expect(countedLoads(product) / (1024 * 896 * HIDDEN)).toBeCloseTo(1.25, 2);
    expect(countedLoads(await launchesOf(['attend', 1, 8192], options)) / (HEADS * 1088 * 8192)).toBeCloseTo(4, 1);
  });
});

describe('the work of a command buffer', () => {
  onLinux('is never more than its launches declare, for any kernel', async () => {
    const runCases = async ({ backend, load, readLog }) => {
      const { runConformance } = await load('gpu-worker/conformance/suite.js');
      const wider =
        /^(matmul packed: 131×48|matmul packed: 35×1040|experts: (9×3|140×2)|attend: (the widest|29)|argmax|layerNorm|selectKeys: 8|attendSelected: 8)/;
      const results = [...runConformance(backend, 'quick'), ...runConformance(backend, 'standard', { match: wider })];
      const launches = readLog().filter(({ kernel }) => kernel);
      const isOver = ({ declared, counted }) =>
        ['flops', 'loadedBytes'].some((kind) => counted[kind] > declared[kind] * counted.groups);
      return {
        failures: [...results.filter(({ failure }) => failure), ...launches.filter(isOver)],
        kernels: [...new Set(launches.map(({ kernel }) => kernel))],
      };
    };
    const counted = new Set();
    for (const kernelSet of KERNEL_SETS) {
      const { failures, kernels } = await onEmulation(runCases, { kernelSet, samples: 1e9 });
      expect(failures).toEqual([]);
      for (const kernel of kernels) counted.add(kernel);
    }
    const header = readFileSync(join(packageRoot, 'native/metal/device.h'), 'utf8');
    expect([...header.matchAll(/ KERNEL\((\w+)\)/g)].map(([, name]) => name).sort()).toEqual([...counted].sort());
  });

  for (const kernelSet of KERNEL_SETS) {
    onLinux(
      `stays within 0.03 TFLOP and 10 GB at 8,192 rows and 131,072 positions, on ${kernelSet} kernels`,
      async () => {
        // The last number is the least work that the operation can be done in, as multiply-adds.
        for (const [operation, multiplyAdds] of [
          [['bf16', 8192, 163_840, HIDDEN], 8192 * 163_840 * HIDDEN],
          [['packed', 8192, HIDDEN, 33_792], 8192 * HIDDEN * 33_792],
          [['packed', 64, 163_840, HIDDEN], 64 * 163_840 * HIDDEN],
          [['int8', 8192, 33_792, HIDDEN], 8192 * 33_792 * HIDDEN],
          [['bf16', 8192, 512, 128, HEADS], 8192 * 512 * 128 * HEADS],
          [['expert', 8192, LATENT, INNER], 8192 * 3 * LATENT * INNER],
          [['attend', 8192, 131_072], 8192 * HEADS * 1088 * (131_072 - 4096)],
          [['attend', 1, 1_048_576], HEADS * 1088 * 1_048_576],
          [['select', 8192, 131_072], 8192 * 64 * 128 * (131_072 - 4096)],
          [['others', 8192], 8192 * HEADS * 128 * 128 * 3],
          [['copyBytes', 1, 16e9], 0],
        ]) {
          const launches = await launchesOf(operation, { samples: 0, kernelSet });
          const buffers = new Map();
          for (const { commandBuffer, groups, declared } of launches) {
            const [flops, bytes] = buffers.get(commandBuffer) ?? [0, 0];
            buffers.set(commandBuffer, [flops + groups * declared.flops, bytes + groups * declared.loadedBytes]);
          }
          const work = [...buffers.values()];
          expect(work.length).toBeGreaterThan(1);
          expect(work.filter(([flops, bytes]) => flops > 0.03e12 || bytes > 10e9)).toEqual([]);
          expect(sum(work.map(([flops]) => flops))).toBeGreaterThanOrEqual(2 * multiplyAdds);
        }
      },
    );
  }
});

describe('residency', () => {
  /** Allocates buffers, frees the first, and returns each set's bytes once an idle heartbeat has named it twice. */
  async function heartbeat({ backend, load, input: sizes, readLog }) {
    const { setTimeout: sleep } = await load('node:timers/promises');
    backend.free(sizes.map((bytes) => backend.allocate(bytes))[0]);
    readLog();
    const requests = [];
    const beats = () => requests.filter(({ residencySet }) => residencySet === requests[0].residencySet).length;
    while (beats() < 3) requests.push(...(await sleep(50, readLog())));
    return [...new Map(requests.map(({ residencySet, bytes }) => [residencySet, bytes])).values()];
  }

  onLinux('spreads a whole spine over small sets, and requests them all again while the GPU is idle', async () => {
    const sets = await onEmulation(heartbeat, { input: Array(94).fill(860e6), samples: 0 });
    expect(sum(sets)).toBe(93 * 860e6);
    expect(Math.max(...sets)).toBeLessThanOrEqual(103e9 / 20);
  });

  onLinux('keeps to Metal’s 32 sets', async () => {
    const sets = await onEmulation(heartbeat, { input: Array(38).fill(2.6e9), samples: 0 });
    expect([sets.length, sum(sets)]).toEqual([32, 37 * 2.6e9]);
  });
});
