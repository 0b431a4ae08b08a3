import { execFileSync, spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test } from '@jest/globals';
import { allocateAligned } from '../../drive-workers/slabs/aligned-memory.js';
import { runConformance } from '../../gpu-worker/conformance/suite.js';
import { packageRoot } from '../../support/package-root.js';
import { open } from '../helpers/cpu.js';
import { hasCuda } from '../helpers/engine.js';
import { scratchFolder, testIf } from '../helpers/product.js';

const NATIVE = join(packageRoot, 'native');

afterEach(() => delete process.env.DELTAFIN_PIN_LIMIT_MB);

/** Asks make what it would do to build the addon with an nvcc of this release. */
function planBuild(release) {
  const folder = scratchFolder();
  const nvcc = join(folder, 'nvcc');
  writeFileSync(nvcc, `#!/bin/sh\necho "Cuda compilation tools, release ${release}, V${release}.99"\n`, {
    mode: 0o755,
  });
  const words = ['-n', '-C', NATIVE, `NVCC=${nvcc}`, `BUILD=${folder}`, `${folder}/cuda.node`];
  return spawnSync('make', words, { encoding: 'utf8' });
}

test('a toolkit before CUDA 11.7 is refused in one line', () => {
  for (const release of ['10.2', '11.6']) {
    expect(planBuild(release)).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(`^.*needs toolkit 11.7 or later, but .* is ${release};.*\n$`),
    });
  }
  for (const release of ['11.7', '13.0']) expect(planBuild(release)).toMatchObject({ status: 0, stderr: '' });
});

test('a driver that is too old for the runtime or for the PTX is named, with the way out', () => {
  const [source, program] = ['versions.cc', 'versions'].map((name) => join(scratchFolder(), name));
  writeFileSync(
    source,
    `#include <cstdio>
    #include "cuda/versions.h"
    using namespace deltafin::cuda;
    int main() {
      for (int driver : {0, 11080, 12020}) puts(driverProblem(driver, 12080).c_str());
      for (int status : {0, 222, 209}) puts(kernelProblem(status, 12020, 12080, "RTX 4090", 89).c_str());
    }`,
  );
  execFileSync('c++', ['-std=c++17', `-I${NATIVE}`, source, '-o', program]);
  expect(execFileSync(program, { encoding: 'utf8' }).split('\n')).toEqual([
    'no NVIDIA driver is installed',
    'the NVIDIA driver supports CUDA 11.8, but deltafin was built with 12.8; update the driver',
    '',
    '',
    expect.stringMatching(/RTX 4090.*CUDA 12.2 cannot compile the PTX of CUDA 12.8 \(error 222\).*CUDA_ARCHS=89$/),
    expect.stringMatching(/no code for the RTX 4090.*CUDA_ARCHS=89$/),
    '',
  ]);
});

test('memory that several backends wrap is pinned once, and until the last lets go', () => {
  const program = join(scratchFolder(), 'pinned-ranges');
  const source = join(packageRoot, 'test/native/pinned-ranges.cc');
  execFileSync('c++', ['-std=c++17', '-pthread', `-I${NATIVE}`, source, '-o', program]);
  expect(execFileSync(program, { encoding: 'utf8' }).trim().split('\n')).toEqual([
    ...['pin 10', 'pin 30'],
    ...['refused 5', 'refused 25', 'refused 35', 'refused 0'],
    'pinned 1 1 0 0',
    ...['unpin 30', 'unpin 10'],
    ...['pin 0', 'unpin 0'],
    '0 faults, 0 left',
  ]);
});

test('a pinning limit that is not a number is refused', () => {
  process.env.DELTAFIN_PIN_LIMIT_MB = '1 GB';
  expect(open).toThrow('DELTAFIN_PIN_LIMIT_MB is "1 GB", but must be a whole number of megabytes');
});

testIf(hasCuda(), 'no CUDA device')('memory past the pinning limit is counted, and its copies still arrive', () => {
  process.env.DELTAFIN_PIN_LIMIT_MB = '1';
  const cuda = open('cuda');
  const [, second] = [61, 2].map((pages) => cuda.wrap(allocateAligned(pages * 16_384)));
  expect(cuda.memory().unpinnedBytes).toBe(2 * 16_384);
  const results = runConformance(cuda, 'full', { match: /^streams/ });
  expect(results.map(({ failure }) => failure)).toEqual(Array(6).fill(undefined));
  cuda.free(second);
  expect(cuda.memory().unpinnedBytes).toBeUndefined();
  cuda.close();
});
