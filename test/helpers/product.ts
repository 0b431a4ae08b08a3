// Starts the built product as a user would, and finds the test data.
import { spawn } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, test } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import PATIENT_OPTIMISER from './patient-optimiser.cjs';

export const K3_MINI = join(packageRoot, 'model/k3-mini');
export const K3_ODD = join(packageRoot, 'test/models/k3-odd');
export const K3_DATA = process.env.DELTAFIN_K3_DATA ?? '';

/** `test` when `available`, else a skipped test whose name says what is missing. */
export const testIf = (available, missing) =>
  available ? test : (name, body) => test.skip(`${name} (skipped: ${missing})`, body);
export const testWithK3Data = testIf(K3_DATA, 'DELTAFIN_K3_DATA is unset');

const scratch = mkdtempSync(join(tmpdir(), 'deltafin-test-'));
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

/** A new folder, removed when the test file ends. */
export const scratchFolder = () => mkdtempSync(join(scratch, 'case-'));

export const readVectors = (name) =>
  readFileSync(join(packageRoot, 'test/vectors', `${name}.jsonl`), 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

/** The developer's own settings, and extra certificates, which no test needs and which triple Node's start-up time. */
const NOT_INHERITED = /^(DELTAFIN_(ROOT|HOME)$|K3_|HF_|NODE_EXTRA_CA_CERTS$)/;

/** Starts Node with a home of its own, so that nothing reads or writes the developer's settings. */
export function startNode(args, { input = '', env = {}, cwd = scratch } = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name));
  const child = spawn(process.execPath, [...PATIENT_OPTIMISER, ...args], {
    cwd,
    env: { ...Object.fromEntries(inherited), DELTAFIN_HOME: scratchFolder(), HF_HOME: join(scratch, 'hf'), ...env },
  });
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  child.stdin.on('error', () => {});
  if (input !== null) child.stdin.end(input);
  const exited = new Promise((resolve) => child.on('close', (code, signal) => resolve({ code, signal, ...output })));
  return { child, output, exited };
}

/** Pass `input: null` to keep stdin open. */
export const startDeltafin = (args, options = {}) =>
  startNode([join(packageRoot, 'bin/deltafin.js'), ...args], options);

export const deltafin = (args, options = {}) => startDeltafin(args, options).exited;

/** The object that `run --json` prints. */
export async function runJson(args, options = {}) {
  const { code, stdout, stderr } = await deltafin(['run', '--json', ...args], options);
  if (code !== 0) throw new Error(`deltafin run exited with ${code}: ${stderr}`);
  return JSON.parse(stdout);
}
