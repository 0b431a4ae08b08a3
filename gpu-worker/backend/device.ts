// Opens a backend's addon, and waits for its streams.
import { loadAddon } from '../../support/addons.js';
import { Stream, type Backend, type BackendAddon, type BackendName, type BackendOptions } from './backend.js';

export interface BackendChoice {
  readonly name: BackendName;
  readonly options: BackendOptions;
}

export function openBackend({ name, options }: BackendChoice): Backend {
  return new (loadAddon(name) as BackendAddon).Backend(options);
}

/** Blocks until all that is queued on `stream` has run. */
export function drain(backend: Backend, stream: Stream = Stream.compute): void {
  backend.waitFor(stream, backend.mark(stream));
}
