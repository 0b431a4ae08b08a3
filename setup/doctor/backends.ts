// Checks the addons, and each backend against known answers.
import type { BackendName } from '../../gpu-worker/backend/backend.js';
import {
  gpuTargets,
  probeBackend,
  type ProbedDevice,
  type ProbeResult,
  type ProbeTarget,
} from '../../gpu-worker/backend/probe/probe.js';
import { hasNvidiaDriver } from '../../gpu-worker/backend/probe/trust.js';
import {
  chosenInstructionSet,
  cpuInstructionSets,
  NATIVE_GPU,
  NOT_BUILT,
  PLAIN_KERNELS,
} from '../../gpu-worker/backend/select.js';
import { packageRoot } from '../../support/package-root.js';
import { isAddonBuilt, loadAddon } from '../../support/addons.js';
import { findingFrom, type Finding } from './finding.js';

const REBUILD = `run "npm run build" in ${packageRoot}`;
const SEND_REPORT = 'send us the file that "deltafin doctor --report" writes';

export interface BackendFindings {
  readonly findings: Finding[];
  /** The device that `--device auto` would take, if any works. */
  readonly chosen?: { readonly target: ProbeTarget; readonly device: ProbedDevice };
}

export function checkAddons(): Finding[] {
  return ['cpu', 'io'].map((name) => {
    try {
      loadAddon(name);
      return { check: 'addons', status: 'ok', message: `the ${name} addon loads` };
    } catch (error) {
      return findingFrom('addons', 'error', error, `delete its build folder, then ${REBUILD}`);
    }
  });
}

function describeProbe({ name, instructionSet }: ProbeTarget, result: ProbeResult): Finding {
  const check = 'backends';
  if (result.verdict === 'passed') {
    return { check, status: 'ok', message: `${result.device.description} gave all ${result.cases} known answers` };
  }
  const { reason, details } = result;
  if (result.verdict === 'absent') {
    const fix =
      name === 'metal'
        ? 'for the GPU, run on an M1 or later, outside a virtual machine'
        : 'if this machine has an NVIDIA GPU, install a current driver and check "nvidia-smi"';
    return { check, status: 'warning', message: `${name} is built but unused: ${reason}`, fix, details };
  }
  const instead = name === 'cpu' ? 'choose another path with DELTAFIN_CPU_ISA' : 'use --device cpu';
  return {
    check,
    status: 'error',
    message: `${instructionSet || name}: ${reason}`,
    fix: `${instead}, and ${SEND_REPORT}`,
    details,
  };
}

function missingGpuBackend(): Finding {
  const isMetal = NATIVE_GPU === 'metal';
  const hasGpu = isMetal ? process.arch === 'arm64' : hasNvidiaDriver();
  const tools = isMetal ? 'run "xcode-select --install"' : 'install the CUDA toolkit';
  const finding = { check: 'backends', message: NOT_BUILT[NATIVE_GPU] } as const;
  if (!hasGpu) return { ...finding, status: 'ok' };
  return { ...finding, status: 'warning', fix: `${tools}, then ${REBUILD} with DELTAFIN_BACKENDS=auto` };
}

/** Stops at the first kernel set that passes, as a run does. A failure before that pass is only a warning. */
export async function checkGpu(name: BackendName, stepSeconds?: number): Promise<BackendFindings> {
  const failures: Finding[] = [];
  for (const target of gpuTargets(name, 0)) {
    const result = await probeBackend(target, stepSeconds);
    const finding = describeProbe(target, result);
    if (result.verdict === 'absent') return { findings: [finding] };
    if (result.verdict === 'passed') {
      const warnings = failures.map(({ check, message, details = [] }): Finding => {
        return { check, status: 'warning', message: PLAIN_KERNELS, fix: SEND_REPORT, details: [message, ...details] };
      });
      return { findings: [...warnings, finding], chosen: { target, device: result.device } };
    }
    failures.push(finding);
  }
  return { findings: failures };
}

/** Checks the GPU and each CPU instruction set afresh: the record of passed checks is neither read nor written. */
export async function checkBackends(stepSeconds?: number): Promise<BackendFindings> {
  const gpu = isAddonBuilt(NATIVE_GPU) ? await checkGpu(NATIVE_GPU, stepSeconds) : { findings: [missingGpuBackend()] };
  const { findings } = gpu;
  let { chosen } = gpu;
  for (const instructionSet of cpuInstructionSets()) {
    const target = { name: 'cpu', ordinal: 0, instructionSet } as const;
    const result = await probeBackend(target, stepSeconds);
    findings.push(describeProbe(target, result));
    if (result.verdict === 'passed') chosen ??= { target, device: result.device };
  }
  try {
    chosenInstructionSet();
  } catch (error) {
    findings.push(findingFrom('backends', 'error', error, 'unset DELTAFIN_CPU_ISA'));
  }
  return { findings, chosen };
}
