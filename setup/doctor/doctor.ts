// Examines this machine and its install. It writes nothing and uses no network.
import { availableParallelism, cpus, release } from 'node:os';
import { readPackageFacts } from '../../support/package-root.js';
import type { CheckOptions } from '../check/check.js';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { deviceName } from '../../gpu-worker/backend/device-names.js';
import { candidatesOf, checkAddons, checkBackends, type BackendFindings } from './backends.js';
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

export const reportOf = (findings: readonly Finding[]): DoctorReport => ({
  ok: isSound(findings),
  system: describeSystem(),
  findings,
});

/** The checks that need no model. `stepSeconds` is the time allowed for each step of a backend's probe. */
export async function examineRuntime(stepSeconds?: number): Promise<BackendFindings> {
  const addons = checkAddons();
  const backends: BackendFindings = isSound(addons) ? await checkBackends(stepSeconds) : { findings: [], gpus: [] };
  return { ...backends, findings: [...addons, ...backends.findings, ...checkMemory(hostMemory(), backends.gpus)] };
}

export async function examine(options: DoctorOptions): Promise<DoctorReport> {
  const { findings, chosen, gpus } = await examineRuntime();
  const devices = (chosen ? [chosen, ...candidatesOf({ chosen, gpus })] : []).map(({ target, device }) => ({
    ...device,
    card: deviceName(target),
  }));
  // The model is read through the addons.
  const hasAddons = isSound(findings.filter(({ check }) => check === 'addons'));
  if (hasAddons && !options.runtimeOnly) findings.push(...(await checkModel(options, devices)));
  return reportOf(findings);
}
