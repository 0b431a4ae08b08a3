// Starts worker threads from the built code.
import { join } from 'node:path';
import { Piscina } from 'piscina';
import { packageRoot } from './package-root.js';

/** `module` is a path in the project, such as `gpu-worker/thread.js`. Threads always run the built code. */
export const builtModule = (module: string): string => join(packageRoot, 'dist', module);

/**
 * One thread for one lifelong task. Never abort that task: piscina would replace the thread and all it has loaded.
 * Its default use of Atomics would freeze the thread's timers.
 */
export function dedicatedThread<Task, Result>(module: string): Piscina<Task, Result> {
  return new Piscina({ filename: builtModule(module), minThreads: 1, maxThreads: 1, atomics: 'disabled' });
}
