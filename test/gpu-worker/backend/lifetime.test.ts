import { expect, test } from '@jest/globals';
import { addonPath } from '../../../support/addons.js';
import { open } from '../../helpers/cpu.js';
import { startNode, testIf } from '../../helpers/product.js';

const OPEN = `
  const { Backend } = require(${JSON.stringify(addonPath('cpu'))});
  const backend = new Backend({ threads: 4, ordinal: 0, instructionSet: '' });
  const out = { buffer: backend.allocate(1 << 22), offset: 0, type: 4, rows: 1024, heads: 1, cols: 1024, rowStride: 1024, headStride: 0 };
`;

const runScript = (script, ...flags) => startNode([...flags, '-e', script]).exited;

test('the options choose the kernels and the threads, and bad ones are named', () => {
  const backend = open('cpu', { threads: 3, instructionSet: 'portable' });
  expect(backend.info()).toMatchObject({ description: 'CPU (portable, 3 threads)', sharesHostMemory: true });
  expect({ ...backend.memory() }).toEqual({ free: 0, total: 0 });
  backend.close();
  expect(() => open('cpu', { instructionSet: 'mmx' })).toThrow(
    /^this processor cannot run "mmx" kernels, only .*portable$/,
  );
  expect(() => open('cpu', { threads: -1 })).toThrow('options.threads must be a whole number');
});

test('a closed backend refuses work, and may be closed again', () => {
  const backend = open();
  backend.close();
  backend.close();
  expect(() => backend.allocate(4)).toThrow('allocate: the backend is closed');
});

test('a backend left open does not keep the process alive', async () => {
  expect(await runScript(`${OPEN} backend.fill(out, 1);`)).toMatchObject({ code: 0, stderr: '' });
});

testIf(process.platform === 'linux', 'needs /proc')(
  'terminating a busy thread ends its backend’s threads',
  async () => {
    const busy = `${OPEN} require('worker_threads').parentPort.postMessage(0); for (;;) backend.fill(out, 1);`;
    const result = await runScript(`
    const threads = () => require('fs').readdirSync('/proc/self/task').length;
    (async () => {
      const before = threads();
      const workers = [1, 2, 3].map(() => new (require('worker_threads').Worker)(${JSON.stringify(busy)}, { eval: true }));
      await Promise.all(workers.map((worker) => require('events').once(worker, 'message')));
      const during = threads();
      await Promise.all(workers.map((worker) => worker.terminate()));
      while (threads() > before) await require('timers/promises').setTimeout(10);
      console.log(during - before);
    })();
  `);
    expect(result).toMatchObject({ code: 0, stdout: '12\n', stderr: '' });
  },
);

test('wrapped memory outlives its last reference, until it is freed', async () => {
  const result = await runScript(
    `${OPEN}
    const { bytesToAlignment } = require(${JSON.stringify(addonPath('io'))});
    const [handle, weak] = (() => {
      const whole = new Uint8Array(new SharedArrayBuffer(32768));
      const view = whole.subarray(bytesToAlignment(whole, 16384)).subarray(0, 16384);
      return [backend.wrap(view), new WeakRef(view)];
    })();
    const isAlive = async () => (await require('timers/promises').setImmediate(), gc(), weak.deref() !== undefined);
    (async () => {
      console.log(await isAlive());
      backend.free(handle);
      console.log(await isAlive());
    })();`,
    '--expose-gc',
  );
  expect(result).toMatchObject({ code: 0, stdout: 'true\nfalse\n' });
});
