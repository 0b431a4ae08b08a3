// Checks the addons, and each backend against known answers.
import { probeBackend, type ProbeResult, type ProbeTarget } from '../../gpu-worker/backend/probe/probe.js';
import { hasNvidiaDriver } from '../../gpu-worker/backend/probe/trust.js';
import { chosenInstructionSet, cpuInstructionSets, NATIVE_GPU, NOT_BUILT } from '../../gpu-worker/backend/select.js';
import type { DeviceReport } from '../../gpu-worker/thread.js';
import { packageRoot } from '../../support/package-root.js';
import { isAddonBuilt, loadAddon } from '../../support/addons.js';
import { findingFrom, type Finding } from './finding.js';

const REBUILD = `run "npm run build" in ${packageRoot}`;
const SEND_REPORT = 'and send us the output of "deltafin doctor --json"';

export interface BackendFindings {
  readonly findings: Finding[];
  /** The device that `--device auto` would take, if any works. */
  readonly device?: DeviceReport;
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
    const fix = 'if this machine has an NVIDIA GPU, install a current driver and check "nvidia-smi"';
    return { check, status: 'warning', message: `${name} is built but unused: ${reason}`, fix, details };
  }
  const instead = name === 'cpu' ? 'choose another path with DELTAFIN_CPU_ISA' : 'use --device cpu';
  return {
    check,
    status: 'error',
    message: `${instructionSet || name}: ${reason}`,
    fix: `${instead}, ${SEND_REPORT}`,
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

/** Checks the GPU and each CPU instruction set afresh: the record of passed checks is neither read nor written. */
export async function checkBackends(): Promise<BackendFindings> {
  const targets: ProbeTarget[] = cpuInstructionSets().map((instructionSet) => ({
    name: 'cpu',
    ordinal: 0,
    instructionSet,
  }));
  const findings: Finding[] = [];
  if (isAddonBuilt(NATIVE_GPU)) targets.unshift({ name: NATIVE_GPU, ordinal: 0, instructionSet: '' });
  else findings.push(missingGpuBackend());

  let device: DeviceReport | undefined;
  for (const target of targets) {
    const result = await probeBackend(target);
    findings.push(describeProbe(target, result));
    if (result.verdict === 'passed') device ??= result.device;
  }
  try {
    chosenInstructionSet();
  } catch (error) {
    findings.push(findingFrom('backends', 'error', error, 'unset DELTAFIN_CPU_ISA'));
  }
  return { findings, device };
}
