// Checks the addons, and each backend against known answers.
import type { BackendName } from '../../gpu-worker/backend/backend.js';
import { deviceName } from '../../gpu-worker/backend/device-names.js';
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

export interface SoundDevice {
  readonly target: ProbeTarget;
  readonly device: ProbedDevice;
}

export interface BackendFindings {
  readonly findings: Finding[];
  /** The device that `--device auto` would take first, if any works. */
  readonly chosen?: SoundDevice;
  /** Every GPU that works. */
  readonly gpus: readonly SoundDevice[];
}

/** The further GPUs that `--device auto` takes if they help: those of the first one's kind. */
export const candidatesOf = ({ chosen, gpus }: Omit<BackendFindings, 'findings'>): SoundDevice[] =>
  gpus.filter((gpu) => gpu !== chosen && gpu.device.description === chosen?.device.description);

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

function describeProbe(target: ProbeTarget, result: ProbeResult & { readonly gpuCount: number }): Finding {
  const check = 'backends';
  const { name, ordinal, instructionSet } = target;
  const card = result.gpuCount > 1 ? deviceName(target) : undefined;
  if (result.verdict === 'passed') {
    const message = `${result.device.description} gave all ${result.cases} known answers`;
    return { check, status: 'ok', message: card ? `${card}: ${message}` : message };
  }
  const { reason, details } = result;
  // Runs go on without a further card, whatever is wrong with it.
  if (ordinal > 0) {
    const fix =
      result.verdict === 'absent' ? 'leave it out of --device' : `leave it out of --device, and ${SEND_REPORT}`;
    return { check, status: 'warning', message: `${deviceName(target)} is unused: ${reason}`, fix, details };
  }
  const another = card && 'name another GPU with --device cuda:N';
  if (result.verdict === 'absent') {
    const fix =
      name === 'metal'
        ? 'for the GPU, run on an M1 or later, outside a virtual machine'
        : (another ?? 'if this machine has an NVIDIA GPU, install a current driver and check "nvidia-smi"');
    const message = card ? `${card} is unused: ${reason}` : `${name} is built but unused: ${reason}`;
    return { check, status: 'warning', message, fix, details };
  }
  const instead = name === 'cpu' ? 'choose another path with DELTAFIN_CPU_ISA' : (another ?? 'use --device cpu');
  return {
    check,
    status: 'error',
    message: `${card ?? (instructionSet || name)}: ${reason}`,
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

interface CardFindings {
  readonly findings: Finding[];
  readonly sound?: SoundDevice;
  readonly gpuCount: number;
}

/** Stops at the first kernel set that passes, as a run does. A failure before that pass is only a warning. */
async function checkCard(name: BackendName, ordinal: number, stepSeconds?: number): Promise<CardFindings> {
  const failures: Finding[] = [];
  let gpuCount = 0;
  for (const target of gpuTargets(name, ordinal)) {
    const result = await probeBackend(target, stepSeconds);
    const finding = describeProbe(target, result);
    ({ gpuCount } = result);
    if (result.verdict === 'absent') return { findings: [finding], gpuCount };
    if (result.verdict === 'passed') {
      const warnings = failures.map(({ check, message, details = [] }): Finding => {
        return { check, status: 'warning', message: PLAIN_KERNELS, fix: SEND_REPORT, details: [message, ...details] };
      });
      return { findings: [...warnings, finding], sound: { target, device: result.device }, gpuCount };
    }
    failures.push(finding);
  }
  return { findings: failures, gpuCount };
}

function otherKindFinding(first: SoundDevice, other: SoundDevice): Finding {
  const [ours, theirs] = [first, other].map(({ target }) => deviceName(target));
  const message = `--device auto leaves out ${theirs}, which is another kind of card than ${ours}; --device ${ours},${theirs} takes both`;
  return { check: 'backends', status: 'ok', message };
}

/** Checks each card in turn. */
export async function checkGpu(name: BackendName, stepSeconds?: number): Promise<BackendFindings> {
  const cards = [await checkCard(name, 0, stepSeconds)];
  while (cards.length < cards[0].gpuCount) cards.push(await checkCard(name, cards.length, stepSeconds));
  const [chosen, gpus] = [cards[0].sound, cards.flatMap(({ sound }) => sound ?? [])];
  const findings = cards.flatMap((card) => card.findings);
  if (chosen) {
    const ofItsKind = [chosen, ...candidatesOf({ chosen, gpus })];
    findings.push(...gpus.filter((gpu) => !ofItsKind.includes(gpu)).map((gpu) => otherKindFinding(chosen, gpu)));
  }
  return { findings, chosen, gpus };
}

/** Checks each GPU and each CPU instruction set afresh: the record of passed checks is neither read nor written. */
export async function checkBackends(stepSeconds?: number): Promise<BackendFindings> {
  const gpu: BackendFindings = isAddonBuilt(NATIVE_GPU)
    ? await checkGpu(NATIVE_GPU, stepSeconds)
    : { findings: [missingGpuBackend()], gpus: [] };
  const { findings, gpus } = gpu;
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
  return { findings, chosen, gpus };
}
