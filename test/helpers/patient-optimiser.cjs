// V8 spends a quarter of a short process's time optimising code that will not run again, and jest loads all code anew
// for each test file. Loading this makes it wait for hotter code. It exports the flags, for child processes.
const flags = ['--wasm-tiering-budget=100000000'];
// Later versions of V8 refuse this one.
if (process.versions.v8.startsWith('11.')) flags.push('--interrupt-budget=700000');

for (const flag of flags) require('node:v8').setFlagsFromString(flag);

module.exports = flags;
