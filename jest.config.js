export default {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.test.ts'],
  testEnvironment: '<rootDir>/test/helpers/environment.js',
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': '<rootDir>/test/helpers/transform.js' },
  moduleNameMapper: { '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1.ts'] },
  testTimeout: 120_000,
  testSequencer: '<rootDir>/test/helpers/sequencer.js',
  // One more than CI's cores, since tests also wait for drives, timers and servers.
  maxWorkers: 3,
  // A worker keeps every module that it has loaded, and each full garbage collection must mark them all.
  workerIdleMemoryLimit: '250MB',
};
