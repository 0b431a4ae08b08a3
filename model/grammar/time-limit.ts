// Puts a time limit on synchronous work, such as compiling a schema that a client has sent.
import { runInNewContext } from 'node:vm';
import { codeOf } from '../../support/errors.js';

export class TimeLimitError extends Error {}

/** V8 stops `work` wherever it is, even in WebAssembly, so nothing that it was changing may be used afterwards. */
export function withinTimeLimit<Result>(milliseconds: number, work: () => Result): Result {
  try {
    return runInNewContext('work()', { work }, { timeout: milliseconds }) as Result;
  } catch (error) {
    if (codeOf(error) !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
    throw new TimeLimitError(`it takes more than the limit of ${milliseconds / 1000} s to compile`);
  }
}
