// Opens a backend's addon, and waits for its streams.
import { loadAddon } from '../../support/addons.js';
import { UserError } from '../../support/errors.js';
import { Stream, type Backend, type BackendAddon, type BackendName, type BackendOptions } from './backend.js';

export interface BackendChoice {
  readonly name: BackendName;
  readonly options: BackendOptions;
}

function pinLimitFromEnvironment(): number {
  const text = process.env.DELTAFIN_PIN_LIMIT_MB?.trim() ?? '';
  if (text === '') return 0;
  // The addon takes 0 for no limit, and a limit of one byte pins nothing.
  if (/^\d{1,9}$/.test(text)) return Math.max(1, Number(text) * 1e6);
  throw new UserError(`DELTAFIN_PIN_LIMIT_MB is "${text}", but must be a whole number of megabytes`);
}

export function openBackend({ name, options }: BackendChoice): Backend {
  return new (loadAddon(name) as BackendAddon).Backend({ pinLimitBytes: pinLimitFromEnvironment(), ...options });
}

/** Blocks until all that is queued on `stream` has run. */
export function drain(backend: Backend, stream: Stream = Stream.compute): void {
  backend.waitFor(stream, backend.mark(stream));
}
