// Keeps garbage from making a long job's resident memory grow. With gigabytes to spare, V8 lets each thread's heap reach
// four times what is live, and its young generation 48 MB, so a long job comes to take much more memory than a short one.
import { setFlagsFromString } from 'node:v8';

/** It holds for the whole process, so it is for commands and not for the library. Call it before any thread starts. */
export function keepHeapsSmall(): void {
  setFlagsFromString('--heap-growing-percent=30');
  setFlagsFromString('--max-semi-space-size=4');
}
