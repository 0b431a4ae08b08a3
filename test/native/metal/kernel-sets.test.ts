// Metal's tuned and plain kernels give the same bits, and the plain ones stand in when the tuned ones fail.
import { readdirSync } from 'node:fs';
import { describe, expect } from '@jest/globals';
import { packageWith } from '../../helpers/metal.js';
import { scratchFolder } from '../../helpers/product.js';
import { EMULATED_ADDON, needsEmulation, onEmulation, onLinux } from './emulated.js';

let copy;
needsEmulation(() => (copy = packageWith({ metal: EMULATED_ADDON })));

/** A hash of all that each matching conformance case reads back. A case that fails throws. */
async function hashCases({ backend, load, input: [level, pattern] }) {
  const { createHash } = await load('node:crypto');
  const { conformanceCases } = await load('gpu-worker/conformance/suite.js');
  const hashOf = (outputs) => outputs.reduce((hash, values) => hash.update(values), createHash('sha256')).digest('hex');
  const cases = conformanceCases(level).filter(({ name }) => new RegExp(pattern).test(name));
  return Object.fromEntries(cases.map((entry) => [entry.name, hashOf(entry.run(backend))]));
}

describe('the bits', () => {
  onLinux('are the same from the tuned and the plain kernels', async () => {
    const input = ['standard', '^(matmul|attend|experts)'];
    const tuned = await onEmulation(hashCases, { input });
    expect(Object.keys(tuned).length).toBeGreaterThan(60);
    expect(await onEmulation(hashCases, { input, kernelSet: 'plain' })).toEqual(tuned);
  });

  onLinux('are the same when grids are cut into many launches, and on a system without residency sets', async () => {
    const input = ['quick', ''];
    const whole = await onEmulation(hashCases, { input });
    for (const fault of ['tiny command buffers', 'no residency sets']) {
      expect(await onEmulation(hashCases, { input, fault })).toEqual(whole);
    }
  });
});

describe('the check of a new GPU', () => {
  /** Selects Metal, or with `asDoctor` checks it as doctor does. */
  async function check(fault, home, asDoctor = false) {
    const source = asDoctor
      ? `import { checkGpu } from './dist/setup/doctor/backends.js';
        console.log(JSON.stringify(await checkGpu('metal')));`
      : `import { selectBackend } from './dist/gpu-worker/backend/select.js';
        const warnings = [];
        const choice = await selectBackend({ device: 'metal', onWarning: (line) => warnings.push(line) }).catch(
          (error) => ({ error: error.message }),
        );
        console.log(JSON.stringify({ ...choice, warnings }));`;
    const { stdout, stderr } = await copy.node(source, { env: { EMULATED_METAL_FAULT: fault, DELTAFIN_HOME: home } });
    expect(stderr).toBe('');
    return JSON.parse(stdout);
  }

  onLinux('falls back to the plain kernels with a warning, and remembers that', async () => {
    const home = scratchFolder();
    const warnings = [expect.stringMatching(/^Metal’s tuned kernels failed their check, so its plain ones are used/)];
    const plain = { name: 'metal', options: { instructionSet: 'plain' }, warnings };
    expect(await check('tuned kernels do nothing', home)).toMatchObject(plain);
    // A new check would now pass the tuned kernels.
    expect(await check('', home)).toMatchObject(plain);
  });

  onLinux('makes tuned kernels that do not compile a warning of doctor’s', async () => {
    expect(await check('tuned kernels do not compile', scratchFolder(), true)).toMatchObject({
      findings: [
        { status: 'warning', details: ['metal: the Metal shaders did not compile'] },
        { status: 'ok', message: expect.stringMatching(/^Emulated Metal \(plain kernels\) gave all/) },
      ],
      chosen: { target: { instructionSet: 'plain' } },
    });
  });

  onLinux('refuses a GPU older than Apple7 by name, which is no error of doctor’s', async () => {
    const [home, reason] = [scratchFolder(), /Emulated Metal is older than Apple7, the GPU family of the M1$/];
    expect((await check('old GPU', home)).error).toMatch(reason);
    const { findings } = await check('old GPU', home, true);
    expect(findings).toMatchObject([{ status: 'warning', message: expect.stringMatching(reason) }]);
    expect(readdirSync(home)).toEqual([]);
  });
});
