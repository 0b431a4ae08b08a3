// Preloaded into Node, this stands in for a GPU addon: it loads the CPU addon and adds a fault. The GPU addon's file
// holds the fault's name, and the variable FAULT_TODAY overrides it without changing that file.
// CARDS lists the machine's GPUs as JSON, each with a `name`, and perhaps `architecture`, `totalBytes`, `freeBytes` and a `fault`.
const { readFileSync } = require('node:fs');
const { basename, dirname, join } = require('node:path');

const FAULTS = {
  none: () => {},
  'no device': () => {
    throw new Error('no GPU was found');
  },
  'compiler error': () => {
    throw new Error('the shaders did not compile: line 3: unknown name\nline 9: unknown name');
  },
  'another card': (backend, real) => (backend.info = () => ({ ...real.info(), description: 'Another GPU' })),
  'wrong sums': (backend, real) => (backend.rmsNorm = (out, x, weight) => real.rmsNorm(out, x, weight, 0.1)),
  crash: (backend) => (backend.matmul = () => process.kill(process.pid, 'SIGKILL')),
  hang: (backend) => (backend.matmul = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)),
};

const cards = JSON.parse(process.env.CARDS ?? '[]');

/** A card with memory of its own. */
function asCard(backend, real, ordinal) {
  if (!cards[ordinal]) throw new Error(`there is no NVIDIA GPU ${ordinal}; this machine has ${cards.length}`);
  const { name, totalBytes = 24e9, freeBytes = totalBytes, fault = 'none' } = cards[ordinal];
  backend.info = () => ({ ...real.info(), description: name, sharesHostMemory: false });
  backend.memory = () => ({ ...real.memory(), total: totalBytes, free: freeBytes });
  FAULTS[fault](backend, real);
}

const loadNative = require.extensions['.node'];
require.extensions['.node'] = (module, file) => {
  if (!['cuda.node', 'metal.node'].includes(basename(file))) return loadNative(module, file);
  const cpu = require(join(dirname(file), 'cpu.node'));
  function Backend(options) {
    const real = new cpu.Backend({ ...options, threads: 1, instructionSet: '' });
    const methods = Object.getOwnPropertyNames(cpu.Backend.prototype);
    const backend = Object.fromEntries(methods.map((name) => [name, real[name].bind(real)]));
    backend.info = () => ({ ...real.info(), description: `Test GPU ${options.ordinal}` });
    if (cards.length > 0) asCard(backend, real, options.ordinal);
    FAULTS[process.env.FAULT_TODAY ?? readFileSync(file, 'utf8')](backend, real);
    return backend;
  }
  const gpus = () =>
    cards.map(({ name, architecture = 'sm_90', totalBytes = 24e9 }, ordinal) => {
      return { ordinal, description: name, uuid: `GPU-${ordinal}`, architecture, totalBytes, integrated: false };
    });
  module.exports = { Backend, instructionSets: () => [], gpus };
};
