// Starts the built server in a process of its own, and gives benchmarks a client for it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { bundledModelRoot } from '../../model/bundled.js';
import { UserError } from '../../support/errors.js';
import { packageRoot } from '../../support/package-root.js';
import { sum } from '../../support/units.js';

export interface Usage {
  readonly prompt_tokens: number;
  readonly completion_tokens: number;
  readonly prompt_tokens_details: { readonly cached_tokens: number };
}

export interface Completion {
  readonly choices: readonly { readonly text?: string; readonly message?: object }[];
  readonly usage: Usage;
}

/** The sum of the series with this name, or of the one with exactly these labels. */
export type Metrics = (series: string) => number;

export class ServerClient {
  constructor(readonly url: string) {}

  post(route: string, body: object, signal?: AbortSignal): Promise<Response> {
    return fetch(`${this.url}/v1/${route}`, { method: 'POST', body: JSON.stringify(body), signal });
  }

  async complete(route: string, body: object): Promise<Completion> {
    const response = await this.post(route, body);
    if (!response.ok) throw new Error(`the server answered ${response.status}: ${await response.text()}`);
    return (await response.json()) as Completion;
  }

  async metrics(): Promise<Metrics> {
    const lines = (await (await fetch(`${this.url}/metrics`)).text()).split('\n');
    return (series) => {
      const samples = lines.filter(
        (line) => line.startsWith(`deltafin_${series} `) || line.startsWith(`deltafin_${series}{`),
      );
      if (samples.length === 0) throw new Error(`the server has no metric deltafin_${series}`);
      return sum(samples.map((line) => Number(line.slice(line.lastIndexOf(' ')))));
    };
  }

  /** The first metrics that satisfy `isReady`, or the last ones before `seconds` are up. */
  async metricsWhen(isReady: (metrics: Metrics) => boolean, seconds = 30): Promise<Metrics> {
    const deadline = performance.now() + 1000 * seconds;
    for (;;) {
      const metrics = await this.metrics();
      if (isReady(metrics) || performance.now() > deadline) return metrics;
      await sleep(10);
    }
  }
}

export const isIdle = (metrics: Metrics): boolean => metrics('running_requests') + metrics('slots{state="busy"}') === 0;

export const listeningUrl = (output: string): string | undefined => /^Listening on (\S+) /m.exec(output)?.[1];

/** Serves the bundled miniature on a free port for as long as `work` takes. */
export async function withServer<Result>(
  flags: readonly string[],
  work: (server: ServerClient) => Promise<Result>,
): Promise<Result> {
  const command = [join(packageRoot, 'bin/deltafin.js'), 'coordinate', '--port', '0', '--model-root', bundledModelRoot];
  const child = spawn(process.execPath, [...command, ...flags], { stdio: ['ignore', 'pipe', 'pipe'] });
  const exited = once(child, 'close');
  let complaints = '';
  child.stderr.on('data', (text: Buffer) => (complaints += text.toString()));
  try {
    for await (const line of createInterface(child.stdout)) {
      const url = listeningUrl(line);
      if (url) return await work(new ServerClient(url));
    }
    await exited;
    throw new UserError(`the server did not start: ${complaints}`);
  } finally {
    child.kill();
    child.stdout.resume();
    await exited;
  }
}
