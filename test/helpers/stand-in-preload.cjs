// Preloaded into Node. While STAND_IN_GPU holds its settings, the CPU addon opens the stand-in GPU. With several
// devices, each takes its own entry of the settings' `cards` on top.
const { basename } = require('node:path');
const { standInGpu } = require('./stand-in-gpu.cjs');

const loadNative = require.extensions['.node'];
require.extensions['.node'] = (module, file) => {
  loadNative(module, file);
  if (basename(file) !== 'cpu.node' || !process.env.STAND_IN_GPU) return;
  const cpu = module.exports;
  function Backend(options) {
    const { cards, ...settings } = JSON.parse(process.env.STAND_IN_GPU);
    return standInGpu(new cpu.Backend({ ...options, threads: 1 }), { ...settings, ...cards?.[options.ordinal] });
  }
  module.exports = { ...cpu, Backend };
};
