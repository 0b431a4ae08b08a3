// Opens a backend's addon, and waits for its streams.
import { loadAddon } from '../../support/addons.js';
import { UserError } from '../../support/errors.js';
import type { DeviceReport } from '../thread.js';
import { Stream, type Backend, type BackendAddon, type BackendName, type BackendOptions } from './backend.js';
import { deviceName } from './device-names.js';

export interface BackendChoice {
  readonly name: BackendName;
  readonly options: BackendOptions;
}

/** As `--device` spells it. */
export const choiceName = ({ name, options }: BackendChoice): string => deviceName({ name, ordinal: options.ordinal });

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

/** Opens a device only to learn what it is and how much of its memory is free. */
export function reportOn(choice: BackendChoice): DeviceReport {
  const backend = openBackend(choice);
  try {
    return { ...backend.info(), freeBytes: backend.memory().free };
  } finally {
    backend.close();
  }
}

/** Blocks until all that is queued on `stream` has run. */
export function drain(backend: Backend, stream: Stream = Stream.compute): void {
  backend.waitFor(stream, backend.mark(stream));
}
