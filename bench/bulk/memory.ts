// The peak memory of `score` and `batch` by the length of their input. The commands are the real ones, each in a process
// of its own. The model is a speck and the lines are short, so that whatever a line leaves behind stands out.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { packageRoot } from '../../support/package-root.js';
import { readLines } from '../../support/text-lines.js';
import { markdownTable } from '../../support/text-table.js';
import { builtModule } from '../../support/threads.js';
import { formatBytes } from '../../support/units.js';
import { timeProcess } from '../harness/process.js';
import { formatSeconds } from '../harness/text.js';
import { writeSyntheticCheckpoint } from '../synth/checkpoint.js';

export interface BulkBenchOptions {
  readonly commands: readonly ('score' | 'batch')[];
  readonly lines: readonly number[];
  readonly signal: AbortSignal;
}

const SPECK = {
  layers: 2,
  experts: 2,
  vocab: 512,
  narrow: true,
  overrides: { hidden_size: 64, intermediate_size: 64, routed_expert_hidden_size: 64, moe_intermediate_size: 32 },
};
const TIMEOUT_SECONDS = 86_400;

/** Each line has about four tokens. */
const textOf = (line: number): string => String(1000 + (line % 9000));

const requestOf = (line: number): string =>
  JSON.stringify({
    custom_id: `request-${line}`,
    method: 'POST',
    url: '/v1/completions',
    body: { prompt: textOf(line), max_tokens: 2 },
  });

const COMMANDS = {
  score: { input: 'in.txt', lineOf: textOf, flags: [] },
  batch: { input: 'in.jsonl', lineOf: requestOf, flags: ['--parallel', '64'] },
};

async function countLines(path: string): Promise<number> {
  let last = 0;
  for await (const { number } of readLines(path, Infinity)) last = number;
  return last;
}

async function measure(
  folder: string,
  command: keyof typeof COMMANDS,
  lines: number,
  signal: AbortSignal,
): Promise<{ peakBytes: number; seconds: number }> {
  const { lineOf, flags } = COMMANDS[command];
  const [input, out] = [COMMANDS[command].input, 'out.jsonl'].map((name) => join(folder, name));
  await writeFile(input, Array.from({ length: lines }, (_, line) => lineOf(line)).join('\n'));
  const probe = pathToFileURL(builtModule('bench/bulk/peak-memory.js')).href;
  const engine = ['--model-root', join(folder, 'model'), '--device', 'cpu', '--threads', '1'];
  const args = ['--import', probe, join(packageRoot, 'bin/deltafin.js'), command, input, '--out', out];
  const { seconds, stdout } = await timeProcess(
    { file: process.execPath, args: [...args, ...engine, ...flags], input: '' },
    { timeoutSeconds: TIMEOUT_SECONDS, signal },
  );
  const written = await countLines(out);
  if (written !== lines) throw new Error(`${command} wrote ${written} lines for ${lines}`);
  await rm(out);
  return { seconds, peakBytes: Number(stdout.trimEnd().split('\n').at(-1)) };
}

export async function benchBulk({ commands, lines, signal }: BulkBenchOptions): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'deltafin-bulk-'));
  try {
    await writeSyntheticCheckpoint({ ...SPECK, out: join(folder, 'model') });
    const rows: string[][] = [];
    for (const command of commands) {
      for (const count of lines) {
        const { peakBytes, seconds } = await measure(folder, command, count, signal);
        rows.push([command, count.toLocaleString('en'), formatBytes(peakBytes), formatSeconds(seconds)]);
      }
    }
    return markdownTable(['Command', 'Lines', 'Peak resident memory', 'Time'], rows);
  } finally {
    await rm(folder, { recursive: true });
  }
}
