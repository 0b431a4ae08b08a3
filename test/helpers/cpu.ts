// Opens the built backends for the tests of the addon and its conformance suite.
import { openBackend } from '../../gpu-worker/backend/device.js';

export const open = (name = 'cpu', options = {}) =>
  openBackend({ name, options: { threads: 2, ordinal: 0, instructionSet: '', ...options } });
