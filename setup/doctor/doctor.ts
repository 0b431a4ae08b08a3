// Examines this machine and its install. It writes nothing and uses no network.
import { availableParallelism, cpus, release } from 'node:os';
import { readPackageFacts } from '../../support/package-root.js';
import type { CheckOptions } from '../check/check.js';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { checkAddons, checkBackends } from './backends.js';
import { isSound, type Finding } from './finding.js';
import { checkMemory } from './memory.js';
import { checkModel } from './model.js';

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

export async function examine(options: DoctorOptions): Promise<DoctorReport> {
  const findings = checkAddons();
  // All later checks except the memory check need the addons.
  const hasAddons = isSound(findings);
  const backends = hasAddons ? await checkBackends() : { findings: [] };
  findings.push(...backends.findings, ...checkMemory(hostMemory(), backends.device));
  if (hasAddons && !options.runtimeOnly) findings.push(...(await checkModel(options, backends.device)));
  return { ok: isSound(findings), system: describeSystem(), findings };
}
