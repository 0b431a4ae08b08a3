// Preloaded into Node. While STAND_IN_GPU holds its settings, the CPU addon opens the stand-in GPU.
const { basename } = require('node:path');
const { standInGpu } = require('./stand-in-gpu.cjs');

const loadNative = require.extensions['.node'];
require.extensions['.node'] = (module, file) => {
  loadNative(module, file);
  if (basename(file) !== 'cpu.node' || !process.env.STAND_IN_GPU) return;
  const cpu = module.exports;
  function Backend(options) {
    return standInGpu(new cpu.Backend({ ...options, threads: 1 }), JSON.parse(process.env.STAND_IN_GPU));
  }
  module.exports = { ...cpu, Backend };
};
