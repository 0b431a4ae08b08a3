// Preloaded into Node, this stands in for a GPU addon: it loads the CPU addon and adds a fault. The GPU addon's file
// holds the fault's name, and the variable FAULT_TODAY overrides it without changing that file.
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

const loadNative = require.extensions['.node'];
require.extensions['.node'] = (module, file) => {
  if (!['cuda.node', 'metal.node'].includes(basename(file))) return loadNative(module, file);
  const cpu = require(join(dirname(file), 'cpu.node'));
  function Backend(options) {
    const real = new cpu.Backend({ ...options, threads: 1, instructionSet: '' });
    const methods = Object.getOwnPropertyNames(cpu.Backend.prototype);
    const backend = Object.fromEntries(methods.map((name) => [name, real[name].bind(real)]));
    backend.info = () => ({ ...real.info(), description: `Test GPU ${options.ordinal}` });
    FAULTS[process.env.FAULT_TODAY ?? readFileSync(file, 'utf8')](backend, real);
    return backend;
  }
  module.exports = { Backend, instructionSets: () => [] };
};
