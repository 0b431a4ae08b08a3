// Builds the Metal emulation, and runs code on it in the test file's shared process.
import { join } from 'node:path';
import { beforeAll } from '@jest/globals';
import { inSharedProduct } from '../../helpers/engine.js';
import { builtFile, make } from '../../helpers/metal.js';
import { scratchFolder, testIf } from '../../helpers/product.js';

const isLinux = process.platform === 'linux';

export const EMULATED_ADDON = builtFile('test/native/metal/metal.node');
export const onLinux = testIf(isLinux, 'the emulation needs Linux');

/** Builds the emulation before the tests, and then calls `then`. */
export const needsEmulation = (then = () => {}) =>
  beforeAll(async () => {
    if (!isLinux) return;
    await make('native/metal/emulation/build.mk', '../build/test/native/metal/metal.node');
    then();
  }, 600_000);

/**
 * Evaluates `body({ backend, load, input, readLog })` on a new emulated backend, and returns its result. `body` cannot
 * see this file's variables. With `samples` the device is a survey (emulation/survey.h), and `readLog()` waits for the
 * queued work and returns the lines logged since its last call.
 */
export function onEmulation(body, { input = {}, kernelSet = '', fault = '', samples = undefined } = {}) {
  const log = join(scratchFolder(), 'survey.jsonl');
  const surveyEnv = samples === undefined ? {} : { EMULATED_METAL_LOG: log, EMULATED_METAL_SAMPLES: `${samples}` };
  return inSharedProduct(
    async ({ input: { addon, kernelSet, source, input, log }, load }) => {
      const { readFileSync } = await load('node:fs');
      const { createRequire } = await load('node:module');
      const { drain } = await load('gpu-worker/backend/device.js');
      const backend = new (createRequire(addon)(addon).Backend)({ threads: 0, ordinal: 0, instructionSet: kernelSet });
      let seen = 0;
      const readLog = () => {
        drain(backend);
        const lines = readFileSync(log, 'utf8').split('\n').slice(seen, -1);
        seen += lines.length;
        return lines.map((line) => JSON.parse(line));
      };
      try {
        return await (0, eval)(source)({ backend, load, input, readLog });
      } finally {
        backend.close();
      }
    },
    { addon: EMULATED_ADDON, kernelSet, source: `(${body})`, input, log },
    { env: { EMULATED_METAL_FAULT: fault, ...surveyEnv } },
  );
}
