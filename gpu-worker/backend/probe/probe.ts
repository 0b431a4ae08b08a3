// Checks a backend in a child process, so that a crash or a hang in a driver is reported and harms nothing else.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { packageRoot } from '../../../support/package-root.js';
import type { BackendName } from '../backend.js';
import type { DeviceReport } from '../../thread.js';

export interface ProbeTarget {
  readonly name: BackendName;
  readonly ordinal: number;
  readonly instructionSet: string;
}

export type ProbeResult =
  | { readonly verdict: 'passed'; readonly device: DeviceReport; readonly cases: number }
  /** `absent` is a machine with no such device. `details` has one line per fault, for a report. */
  | { readonly verdict: 'absent' | 'failed'; readonly reason: string; readonly details: readonly string[] };

export type ProbeMessage = { readonly doing: string } | { readonly result: ProbeResult };

/** The time allowed for each step of a probe. Opening the device may compile every kernel. */
const STEP_TIMEOUT_SECONDS = 120;
const MAX_STDERR_LENGTH = 4000;

export function probeBackend(target: ProbeTarget, timeoutSeconds = STEP_TIMEOUT_SECONDS): Promise<ProbeResult> {
  const script = join(packageRoot, 'dist/gpu-worker/backend/probe/child.js');
  const child = spawn(process.execPath, [script, JSON.stringify(target)], {
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  let doing = 'starting';
  let stderr = '';
  child.stderr?.setEncoding('utf8').on('data', (text: string) => (stderr = (stderr + text).slice(-MAX_STDERR_LENGTH)));

  return new Promise((resolve) => {
    const finish = (result: ProbeResult): void => {
      clearTimeout(watchdog);
      // A process stuck in a driver may outlive even this signal, so nothing waits for it.
      child.kill('SIGKILL');
      child.stderr?.destroy();
      child.channel?.unref();
      child.unref();
      resolve(result);
    };
    const fail = (what: string): void =>
      finish({ verdict: 'failed', reason: `it ${what} while ${doing}`, details: stderr.split('\n').filter(Boolean) });
    const watchdog = setTimeout(() => fail(`hung for ${timeoutSeconds} s`), timeoutSeconds * 1000);

    child.on('message', (message: ProbeMessage) => {
      watchdog.refresh();
      if ('result' in message) finish(message.result);
      else doing = message.doing;
    });
    child.on('error', (error) => fail(`failed (${error.message})`));
    child.on('close', (code, signal) => fail(`crashed (${signal ?? `exit code ${code ?? 0}`})`));
  });
}
