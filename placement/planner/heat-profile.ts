// How often each expert has been used, kept across runs. The format is upstream's expert_heat.v1.bin.
import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import { UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { mkdirWithParents, unreadable } from '../../support/files.js';
import { deltafinHome } from '../../support/home.js';

export const HEAT_SIGNATURE = 'K3HEAT';
const MAGIC = `${HEAT_SIGNATURE}v1`;
const VERSION = 1;
const HEADER_BYTES = 48;
const HASH_BYTES = 32;

const sha256 = (bytes: Uint8Array): Buffer => createHash('sha256').update(bytes).digest();
const fileBytes = ({ layers, expertsPerLayer }: ExpertGeometry): number =>
  HEADER_BYTES + 4 * layers * expertsPerLayer + HASH_BYTES;

export const heatProfilePath = (identity: string): string => join(deltafinHome(), 'heat', `${identity}.bin`);

function decode(path: string, bytes: Buffer, geometry: ExpertGeometry): Float32Array {
  const { firstLayer, layers, expertsPerLayer } = geometry;
  if (bytes.toString('latin1', 0, HEAT_SIGNATURE.length) !== HEAT_SIGNATURE) {
    throw new UserError(`${path} is not a heat profile`);
  }
  const body = bytes.subarray(0, -HASH_BYTES);
  if (body.length < HEADER_BYTES || !sha256(body).equals(bytes.subarray(-HASH_BYTES))) {
    throw new UserError(`the heat profile ${path} is damaged`);
  }
  if (bytes.toString('latin1', 0, MAGIC.length) !== MAGIC || bytes.readUInt32LE(8) !== VERSION) {
    throw new UserError(`the heat profile ${path} has a newer format; upgrade deltafin`);
  }
  const shape = [12, 16, 20].map((at) => bytes.readUInt32LE(at));
  if (shape.join() !== [firstLayer, layers, expertsPerLayer].join() || bytes.length !== fileBytes(geometry)) {
    throw new UserError(`the heat profile ${path} is another model’s: ${shape[1]} layers of ${shape[2]} experts`);
  }
  const heat = new Float32Array(layers * expertsPerLayer).map((_, at) => bytes.readFloatLE(HEADER_BYTES + 4 * at));
  if (!heat.every((value) => value >= 0 && value < Infinity)) {
    throw new UserError(`the heat profile ${path} holds a value that is negative or not finite`);
  }
  return heat;
}

/** Heat by `expertIndex`, or undefined with no file. A torn or foreign file throws, and the next save mends it. */
export function loadHeatProfile(path: string, geometry: ExpertGeometry): Float32Array | undefined {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return undefined;
    if (!stats.isFile() || stats.size > fileBytes(geometry) + 2 ** 24) {
      throw new UserError(`${path} is not a heat profile`);
    }
    return decode(path, readFileSync(path), geometry);
  } catch (error) {
    throw unreadable(path, error);
  }
}

export async function saveHeatProfile(path: string, geometry: ExpertGeometry, heat: Float32Array): Promise<void> {
  const bytes = Buffer.alloc(fileBytes(geometry));
  bytes.write(MAGIC, 'latin1');
  [VERSION, geometry.firstLayer, geometry.layers, geometry.expertsPerLayer].forEach((value, at) => {
    bytes.writeUInt32LE(value, 8 + 4 * at);
  });
  const passes = heat.reduce((total, value) => total + value, 0) / (geometry.layers * geometry.perToken);
  bytes.writeDoubleLE(passes, 24);
  heat.forEach((value, at) => bytes.writeFloatLE(value, HEADER_BYTES + 4 * at));
  sha256(bytes.subarray(0, -HASH_BYTES)).copy(bytes, bytes.length - HASH_BYTES);
  mkdirWithParents(dirname(path));
  await writeFileAtomic(path, bytes);
}
