// How often each expert is read, from router traces, the fork's usage JSON and heat profiles.
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { messageOf, UserError } from '../../support/errors.js';
import { expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { readTextFile } from '../../support/text-file.js';
import { HEAT_SIGNATURE, loadHeatProfile } from './heat-profile.js';
import { MAX_USAGE_BYTES, parseTrace } from './usage-trace.js';

const USAGE_KEY = /^L?(\d+)-E?(\d+)(?:\.bin)?$/i;

function isHeatProfile(path: string): boolean {
  try {
    // A pipe is taken for text, since reading its first bytes here would consume them.
    if (!statSync(path).isFile()) return false;
    const start = Buffer.alloc(HEAT_SIGNATURE.length);
    const descriptor = openSync(path, 'r');
    readSync(descriptor, start);
    closeSync(descriptor);
    return start.toString('latin1') === HEAT_SIGNATURE;
  } catch {
    return false; // The caller then reads it as text, and reports the fault.
  }
}

function addCounts(path: string, text: string, geometry: ExpertGeometry, usage: Float64Array): void {
  const expected = 'a router trace, a heat profile, or counts like {"L1-E0.bin": 6}';
  if (text.trim() === '') throw new UserError(`${path} is empty`);
  let counts: unknown;
  try {
    counts = JSON.parse(text);
  } catch (error) {
    throw new UserError(`${path} is not ${expected}: ${messageOf(error)}`);
  }
  if (typeof counts !== 'object' || counts === null || Array.isArray(counts)) {
    throw new UserError(`${path} is not ${expected}`);
  }
  for (const [key, count] of Object.entries(counts)) {
    const refuse = (why: string): UserError => new UserError(`${path}: ${JSON.stringify(key.slice(0, 40))} ${why}`);
    const match = USAGE_KEY.exec(key.trim());
    if (!match) throw refuse(`names no expert; give ${expected}`);
    const [layer, expert] = [Number(match[1]), Number(match[2])];
    const { firstLayer, layers, expertsPerLayer } = geometry;
    if (layer < firstLayer || layer >= firstLayer + layers || expert >= expertsPerLayer) {
      throw refuse(`is not in this model, which routes ${layers} layers of ${expertsPerLayer} experts`);
    }
    if (typeof count !== 'number' || count < 0 || count > Number.MAX_SAFE_INTEGER) {
      throw refuse('needs a count of 0 or more');
    }
    usage[expertIndex(geometry, layer, expert)] += count;
  }
}

/** The sum of all files, by `expertIndex`. Each file's kind is told from its content. */
export function readUsage(
  paths: readonly string[],
  geometry: ExpertGeometry,
  onWarning?: (message: string) => void,
): Float64Array {
  const usage = new Float64Array(geometry.layers * geometry.expertsPerLayer);
  for (const path of paths) {
    if (isHeatProfile(path)) {
      loadHeatProfile(path, geometry)?.forEach((heat, index) => (usage[index] += heat));
      continue;
    }
    const text = readTextFile(path, MAX_USAGE_BYTES);
    if (!/"(ids|layer)"\s*:/.test(text)) {
      addCounts(path, text, geometry, usage);
      continue;
    }
    for (const { layer, rows } of parseTrace(path, text, geometry, onWarning)) {
      for (const row of rows) for (const expert of row) usage[expertIndex(geometry, layer, expert)] += 1;
    }
  }
  return usage;
}
