import { afterAll, describe, expect, test } from '@jest/globals';
import { conformanceCases, runConformance } from '../../../gpu-worker/conformance/suite.js';
import { sliceCols } from '../../../gpu-worker/backend/tensor.js';
import { addonPath, loadAddon } from '../../../support/addons.js';
import { open } from '../../helpers/cpu.js';
import { hasCuda } from '../../helpers/engine.js';
import { deltafin, testIf } from '../../helpers/product.js';

const conformance = (...args) => deltafin(['conformance', ...args]);
const total = conformanceCases('standard').length;

async function expectAllPass(target, descriptions) {
  const { code, stdout, stderr } = await conformance(target, 'standard');
  const summaries = stdout.split('\n').filter((line) => /^(?!ok ).+/.test(line));
  expect(summaries).toEqual(descriptions.map((text) => expect.stringMatching(`${text}.*: ${total} of ${total} cases`)));
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
}

test('every instruction set of this processor conforms', async () => {
  const sets = loadAddon('cpu').instructionSets();
  expect(sets.at(-1)).toBe('portable');
  await expectAllPass('cpu', sets);
});

testIf(hasCuda(), 'no CUDA device')('CUDA conforms', () => expectAllPass('cuda', ['']));

test('the command takes the path of an addon and a pattern, and fails when nothing ran', async () => {
  expect(await conformance(addonPath('cpu'), 'quick', '^rotate')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('1 of 1 cases passed'),
  });
  expect((await conformance('cpu', 'quick', 'no such case')).code).toBe(1);
  expect(await conformance('cpu', 'thorough')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^.*quick, standard, full.*\n$/),
  });
});

test('the number of threads changes no bit', () => {
  const cases = conformanceCases('standard').filter(({ name }) =>
    /bf16: (19×|131×)|attend: (29|the widest|4,500)|experts: (50×|140×|4×1)|deltaScan: heads of 64/.test(name),
  );
  expect(cases).toHaveLength(9);
  const [alone, ...shared] = [1, 3, 8].map((threads) => {
    const backend = open('cpu', { threads });
    const outputs = cases.flatMap((entry) => entry.run(backend));
    backend.close();
    return Buffer.concat(outputs.map(({ buffer }) => new Uint8Array(buffer)));
  });
  for (const bytes of shared) expect(bytes.equals(alone)).toBe(true);
});

describe('the suite catches a backend that', () => {
  const real = open();
  afterAll(() => real.close());

  function failuresWith(changes, match) {
    const faulty = new Proxy(real, { get: (_, name) => changes[name] ?? real[name].bind(real) });
    return runConformance(faulty, 'quick', { match }).flatMap(({ failure }) => failure ?? []);
  }

  /** Changes the first element of a tensor as an integer. */
  function nudge({ buffer, offset }, units) {
    const word = new Int32Array(1);
    real.read(buffer, offset, word);
    real.write(
      buffer,
      offset,
      word.map((bits) => bits + units),
    );
  }

  test('writes one column too many', () => {
    const fill = (out, value) => real.fill(sliceCols(out, 0, out.cols + 1), value);
    expect(failuresWith({ fill }, /^fill/)).toEqual([expect.stringContaining('no part of the output')]);
  });

  test('leaves a column unwritten', () => {
    const combine = (out, outputs, shares) =>
      real.combine(sliceCols(out, 0, out.cols - 1), sliceCols(outputs, 0, out.cols - 1), shares);
    expect(failuresWith({ combine }, /^combine: 16/)).toEqual([expect.stringContaining('[0, 0, 44] is NaN')]);
  });

  test('rounds a single row differently, by one unit in the last place', () => {
    const matmul = (out, ...rest) => {
      real.matmul(out, ...rest);
      if (out.rows === 1) nudge(out, 1);
    };
    expect(failuresWith({ matmul }, /bf16: same bits/)).toEqual([expect.stringContaining('against all 9')]);
  });

  test('keeps only 16 bits of an activation', () => {
    const matmul = (out, ...rest) => {
      real.matmul(out, ...rest);
      nudge(out, 128);
    };
    expect(failuresWith({ matmul }, /bf16: activations/)).toEqual([expect.stringContaining('float32 precision')]);
  });

  test('lets a query see later keys', () => {
    const attend = (out, q, keys, values, scale) => real.attend(out, q, keys, values, scale, false);
    expect(failuresWith({ attend }, /^attend: grouped/)).toEqual([expect.stringContaining('against float64')]);
  });

  test('forgets the cap on the up projection', () => {
    const experts = (out, x, jobs, inner, gateCap) => real.experts(out, x, jobs, inner, gateCap, 1e6);
    expect(failuresWith({ experts }, /^experts: 1×4/)).toEqual([expect.stringContaining('against float64')]);
  });
});
