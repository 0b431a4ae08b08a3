// Examines this machine and its install. It writes nothing and uses no network.
import { availableParallelism, cpus, release } from 'node:os';
import type { DeviceReport } from '../../gpu-worker/thread.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { readPackageFacts } from '../../support/package-root.js';
import type { Checkpoint } from '../../model/types.js';
import { checkInstall, type CheckOptions } from '../check/check.js';
import { resolveInstall } from '../open/resolve.js';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { checkAddons, checkBackends } from './backends.js';
import { checkBlocks, checkDrives } from './drives.js';
import type { Finding } from './finding.js';
import { checkFit, checkMemory } from './memory.js';

export interface DoctorOptions extends CheckOptions {
  /** Leaves the model and its drives alone. */
  readonly runtimeOnly?: boolean;
}

export interface DoctorReport {
  /** False when any finding is an error. */
  readonly ok: boolean;
  readonly system: Readonly<Record<'deltafin' | 'node' | 'os' | 'cpu', string>>;
  readonly findings: readonly Finding[];
}

function describeSystem(): DoctorReport['system'] {
  return {
    deltafin: readPackageFacts().version,
    node: process.versions.node,
    os: `${process.platform} ${release()} ${process.arch}`,
    cpu: `${cpus().at(0)?.model.trim() ?? 'unknown'}, ${availableParallelism()} threads`,
  };
}

/** Undefined when the model does not open, which the install's own check reports. */
async function openInstall(
  options: DoctorOptions,
): Promise<{ checkpoint: Checkpoint; placement?: string } | undefined> {
  try {
    const { root, placement } = resolveInstall(options);
    return { checkpoint: await openCheckpoint(root), placement };
  } catch {
    return undefined;
  }
}

const isSound = (findings: readonly Finding[]): boolean => findings.every(({ status }) => status !== 'error');

async function checkModel(options: DoctorOptions, device: DeviceReport | undefined): Promise<Finding[]> {
  const completeness = (await checkInstall(options)).map((finding): Finding => ({ check: 'model', ...finding }));
  const install = await openInstall(options);
  if (!install) return completeness;
  const { checkpoint, placement } = install;
  const drives = await checkDrives(checkpoint, placement);
  // The stores that `setup` made have just been read for the shards' hashes.
  if (options.deep && options.placement !== undefined && isSound([...completeness, ...drives])) {
    drives.push(...(await checkBlocks(checkpoint, options.placement, options.onProgress)));
  }
  return [...(device ? [checkFit(checkpoint, hostMemory(), device)] : []), ...completeness, ...drives];
}

export async function examine(options: DoctorOptions): Promise<DoctorReport> {
  const findings = checkAddons();
  // Every other check but that of memory reads or computes through the addons.
  const hasAddons = isSound(findings);
  const backends = hasAddons ? await checkBackends() : { findings: [] };
  findings.push(...backends.findings, ...checkMemory(hostMemory(), backends.device));
  if (hasAddons && !options.runtimeOnly) findings.push(...(await checkModel(options, backends.device)));
  return { ok: isSound(findings), system: describeSystem(), findings };
}
