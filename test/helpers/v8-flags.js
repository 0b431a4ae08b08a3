// V8 spends a quarter of a short process's time optimising code that will not run again, and jest loads all code anew
// for each test file. These flags make it wait for hotter code. Later versions of V8 lack the second, and refuse it.
export const PATIENT_OPTIMISER = [
  '--wasm-tiering-budget=100000000',
  ...(process.versions.v8.startsWith('11.') ? ['--interrupt-budget=700000'] : []),
];
