// Runs work on a device in a child process, so that a crash or a hang in a driver is reported and harms nothing else.
import { spawn } from 'node:child_process';
import { builtModule } from '../../../support/threads.js';

/** What a child sends: the step that it starts, a piece of its result, or that it has finished. */
export type ChildMessage<Piece> = { readonly doing: string } | { readonly piece: Piece } | { readonly done: true };

export interface ChildLimits {
  /** The time allowed for each step. */
  readonly stepSeconds: number;
  readonly totalSeconds?: number;
}

export interface ChildRun<Piece> {
  /** All that it sent, however it ended. */
  readonly pieces: readonly Piece[];
  /** Why it did not finish, and the lines that it wrote to stderr. */
  readonly failure?: { readonly reason: string; readonly details: readonly string[]; readonly outOfTime: boolean };
}

const MAX_STDERR_LENGTH = 4000;

/** For the child. */
export const tellParent = <Piece>(message: ChildMessage<Piece>): void => void process.send?.(message);

/** `script` is a path under dist/. It finds `input` as JSON in its first argument. */
export function runWatched<Piece>(
  script: string,
  input: unknown,
  { stepSeconds, totalSeconds }: ChildLimits,
): Promise<ChildRun<Piece>> {
  const child = spawn(process.execPath, [builtModule(script), JSON.stringify(input)], {
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  const pieces: Piece[] = [];
  let doing = 'starting';
  let stderr = '';
  child.stderr?.setEncoding('utf8').on('data', (text: string) => (stderr = (stderr + text).slice(-MAX_STDERR_LENGTH)));

  return new Promise((resolve) => {
    const finish = (failure?: ChildRun<Piece>['failure']): void => {
      clearTimeout(watchdog);
      clearTimeout(deadline);
      // A process stuck in a driver may outlive even this signal, so nothing waits for it.
      child.removeAllListeners('message').kill('SIGKILL');
      child.stderr?.destroy();
      child.channel?.unref();
      child.unref();
      resolve({ pieces, failure });
    };
    const fail = (what: string, outOfTime = false): void =>
      finish({ reason: `it ${what} while ${doing}`, details: stderr.split('\n').filter(Boolean), outOfTime });
    const watchdog = setTimeout(() => fail(`hung for ${stepSeconds} s`), stepSeconds * 1000);
    const deadline =
      totalSeconds === undefined ? undefined : setTimeout(() => fail('ran out of time', true), totalSeconds * 1000);

    child.on('message', (message: ChildMessage<Piece>) => {
      watchdog.refresh();
      if ('doing' in message) doing = message.doing;
      else if ('piece' in message) pieces.push(message.piece);
      else finish();
    });
    child.on('error', (error) => fail(`failed (${error.message})`));
    child.on('close', (code, signal) => fail(`crashed (${signal ?? `exit code ${code ?? 0}`})`));
  });
}
