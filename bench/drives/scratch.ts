// What the drive benchmarks share: a scratch file of random experts, and a supply that reads it.
import { randomFillSync } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { ExpertSupply } from '../../drive-workers/expert-supply.js';
import type { Drive } from '../../drive-workers/holder.js';
import { driveSources } from '../../drive-workers/supply.js';
import { codeOf, messageOf, UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import type { SimulatedLayer } from '../../placement/simulator/workload.js';
import { writeExpertFile, type ExpertFile } from './aliased-experts.js';

export interface DriveBench {
  readonly geometry: ExpertGeometry;
  readonly experts: ExpertFile;
  readonly onWarning: (message: string) => void;
}

function* randomExperts({ expertBytes }: ExpertGeometry, count: number): Generator<Uint8Array> {
  const bytes = new Uint8Array(expertBytes);
  for (let left = count; left > 0; left--) yield randomFillSync(bytes);
}

/** The file is removed afterwards, also on Ctrl-C. */
export async function withScratchExperts<Result>(
  { dir, geometry, count }: { readonly dir: string; readonly geometry: ExpertGeometry; readonly count: number },
  use: (experts: ExpertFile) => Promise<Result>,
): Promise<Result> {
  let folder: string | undefined;
  const remove = (): void => {
    if (folder) rmSync(folder, { recursive: true, force: true });
  };
  const interrupt = (signal: NodeJS.Signals): void => {
    remove();
    process.kill(process.pid, signal);
  };
  process.once('SIGINT', interrupt).once('SIGTERM', interrupt);
  try {
    folder = mkdtempSync(join(resolve(dir), 'deltafin-bench-'));
    return await use(await writeExpertFile(join(folder, 'experts'), randomExperts(geometry, count)));
  } catch (error) {
    throw codeOf(error) ? new UserError(`cannot use ${dir} for a scratch file: ${messageOf(error)}`) : error;
  } finally {
    process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
    remove();
  }
}

/** The slabs' pages are touched first, as they are in an engine that has been running. */
export async function withSupply<Result>(
  { geometry, onWarning }: DriveBench,
  drives: readonly Drive[],
  use: (supply: ExpertSupply) => Promise<Result>,
): Promise<Result> {
  const options = { slots: geometry.perToken, maxSlabBytes: Infinity, onWarning, onRead: () => undefined };
  const supply = await driveSources(geometry, drives).start(options);
  for (const slab of supply.slabs) Buffer.from(slab.buffer, slab.byteOffset, slab.length).fill(0);
  return use(supply).finally(() => supply.close());
}

/** Seconds from asking for the experts to the landing of the last. Each is released as it lands. */
export async function timeReads(supply: ExpertSupply, { layer, experts }: SimulatedLayer): Promise<number> {
  const start = performance.now();
  const reads = experts.map((expert) => supply.read(layer, expert, 'demand'));
  await Promise.all(reads.map((read) => read.landed.then(() => read.release())));
  return (performance.now() - start) / 1000;
}
