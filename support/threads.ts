// Starts worker threads from the built code.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Piscina } from 'piscina';
import { packageRoot } from './package-root.js';

/**
 * `module` is a path in the project, such as `gpu-worker/thread.js`. Threads always run the built code, and start
 * sooner from the bundle that the build makes of a `thread`, `NAME-thread` or `child` module.
 */
export function builtModule(module: string): string {
  const bundle = join(packageRoot, 'dist/programs', module);
  return existsSync(bundle) ? bundle : join(packageRoot, 'dist', module);
}

/**
 * One thread for one lifelong task. Never abort that task: piscina would replace the thread and all it has loaded.
 * Its default use of Atomics would freeze the thread's timers.
 */
export function dedicatedThread<Task, Result>(module: string): Piscina<Task, Result> {
  return new Piscina({ filename: builtModule(module), minThreads: 1, maxThreads: 1, atomics: 'disabled' });
}
