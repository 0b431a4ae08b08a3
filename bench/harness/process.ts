// Runs and times one process, and ends it with all that it started when it takes too long or the user stops the run.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { UserError } from '../../support/errors.js';

export interface Limits {
  readonly timeoutSeconds: number;
  readonly signal: AbortSignal;
}

export interface ProcessOrder {
  readonly file: string;
  readonly args: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
  /** With input there is output too. Without it, stdout is thrown away. */
  readonly input?: string;
}

const KEPT_STDERR = 4096;

function killGroup(leader: number | undefined): void {
  try {
    if (leader !== undefined) process.kill(-leader, 'SIGKILL');
  } catch {
    // It has ended by itself.
  }
}

export async function timeProcess(order: ProcessOrder, limits: Limits): Promise<{ seconds: number; stdout: string }> {
  limits.signal.throwIfAborted();
  const start = performance.now();
  const child = spawn(order.file, order.args, { detached: true, env: { ...process.env, ...order.env } });
  let [stdout, stderr, seconds] = ['', '', 0];
  child.stdout.setEncoding('utf8').on('data', (text: string) => (stdout += order.input === undefined ? '' : text));
  child.stderr.setEncoding('utf8').on('data', (text: string) => (stderr = (stderr + text).slice(-KEPT_STDERR)));
  child.stdin.on('error', () => undefined).end(order.input);

  const kill = (): void => killGroup(child.pid);
  const timer = setTimeout(kill, 1000 * limits.timeoutSeconds);
  limits.signal.addEventListener('abort', kill);
  child.once('exit', () => {
    seconds = (performance.now() - start) / 1000;
    kill(); // What it left behind would disturb the next trial.
  });
  try {
    await once(child, 'close');
  } finally {
    clearTimeout(timer);
    limits.signal.removeEventListener('abort', kill);
  }

  limits.signal.throwIfAborted();
  if (child.exitCode === 0) return { seconds, stdout };
  if (seconds >= limits.timeoutSeconds) throw new UserError(`it ran past the --timeout of ${limits.timeoutSeconds} s`);
  const ending = child.signalCode ? `it was ended by ${child.signalCode}` : `it exited with ${child.exitCode ?? 1}`;
  const lastWords = stderr.trim().split('\n').at(-1)?.slice(-300);
  throw new UserError(lastWords ? `${ending}: ${lastWords}` : ending);
}
