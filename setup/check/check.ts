// Checks that an install is complete and, if asked, that every byte is as released. Offline and read-only.
import { join } from 'node:path';
import { openCheckpoint } from '../../model/checkpoint.js';
import { UserError } from '../../support/errors.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { metadataFolder } from '../../model/layout.js';
import type { Checkpoint } from '../../model/types.js';
import { isUrl } from '../../drive-workers/holder.js';
import { openCopy } from '../../placement/store/copies.js';
import { loadPlan } from '../../placement/planner/plan-file.js';
import { expertCount } from '../../placement/planner/plan.js';
import { openPlacement } from '../../placement/store/open.js';
import { checkHashes, drafterHashTasks, modelHashTasks, type HashProgress } from './hashes.js';
import { DSPARK, findDrafter, QWEN_MODELS, type DrafterRelease } from '../releases/drafters.js';
import { countHeldExperts } from '../install/expert-homes.js';
import type { Finding } from './finding.js';
import { sizeOf } from '../install/layout.js';
import { readManifest } from '../install/manifest.js';
import { isKimiK3, REQUIRED_FILES } from '../releases/kimi-k3.js';
import { resolveInstall, type Install } from '../open/resolve.js';
import { checkVision } from '../vision/check.js';

export interface CheckOptions {
  readonly modelRoot?: string;
  readonly placement?: string;
  /** Reads every byte. */
  readonly deep?: boolean;
  readonly onProgress?: HashProgress;
}

const setupCommand = (root: string, flags = ''): string => `deltafin setup ${flags}--model-root "${root}"`;

/** Splits an error of the form "cause; fix" into a finding. */
function errorFinding(line: string): Finding {
  const [message, ...fix] = line.split('; ');
  return { status: 'error', message, fix: fix.join('; ') || 'check --model-root, or run "deltafin setup"' };
}

async function checkStores(checkpoint: Checkpoint, planFile: string): Promise<Finding> {
  if (loadPlan(planFile).drives.some(({ location }) => isUrl(location))) {
    const fix = `run: deltafin placement verify "${planFile}"`;
    return { status: 'warning', message: `the drives of ${planFile} cannot be checked offline`, fix };
  }
  const faults: string[] = [];
  const onFault = (fault: string): void => void faults.push(fault);
  await openPlacement(planFile, checkpoint, onFault, (spec) => openCopy(spec, checkpoint, onFault));
  if (faults.length > 0) return errorFinding(faults[0]);
  return { status: 'ok', message: `every drive holds the experts that ${planFile} gives it` };
}

async function checkExperts(checkpoint: Checkpoint, { placement }: Install): Promise<Finding> {
  const { root, config } = checkpoint;
  const geometry = expertGeometry(config);
  const all = expertCount(geometry);
  if (placement) return checkStores(checkpoint, placement);
  const held = checkpoint.locateExpert(geometry.firstLayer, 0) ? all : countHeldExperts(root, geometry);
  if (held === all) return { status: 'ok', message: `all ${all} experts are there` };
  const message = `${held} of ${all} experts are on disk`;
  if (readManifest(root)?.installed === 'stream')
    return { status: 'ok', message: `${message}; the rest are fetched on demand` };
  return {
    status: 'error',
    message,
    fix: `run: ${setupCommand(root, '--full ')} (or --stream, to fetch them on demand)`,
  };
}

async function checkModel(options: CheckOptions): Promise<{ findings: Finding[]; checkpoint: Checkpoint }> {
  const install = resolveInstall(options);
  const checkpoint = await openCheckpoint(install.root);
  const { root, spine } = checkpoint;
  const absent = REQUIRED_FILES.map((name) => join(metadataFolder(root), name)).filter((file) => !sizeOf(file));
  const findings: Finding[] = [
    install.isDefaultMiniature
      ? {
          status: 'warning',
          message: 'only the bundled k3-mini is installed',
          fix: 'run "deltafin setup" to get Kimi K3',
        }
      : { status: 'ok', message: `${root} has all ${spine.size} tensors of the spine` },
    ...absent.map((file): Finding => ({
      status: 'error',
      message: `${file} is missing`,
      fix: `run: ${setupCommand(root, '--repair ')}`,
    })),
    await checkExperts(checkpoint, install),
  ];
  if (options.deep && !install.isDefaultMiniature && findings.every(({ status }) => status !== 'error')) {
    const fix = `run: ${setupCommand(root, '--repair ')}`;
    findings.push(...(await checkHashes(root, await modelHashTasks(checkpoint), fix, options.onProgress)));
  }
  return { findings, checkpoint };
}

/** Returns no finding when the drafter is not installed. */
export async function checkDrafter(drafter: DrafterRelease, root: string, options: CheckOptions): Promise<Finding[]> {
  const folder = findDrafter(drafter, root);
  if (!folder) return [];
  if (!options.deep) return [{ status: 'ok', message: `${drafter.name} is in ${folder}` }];
  const fix = `delete ${folder}, then run: deltafin ${drafter === DSPARK ? 'setup' : 'setup-qwen'}`;
  return checkHashes(folder, drafterHashTasks(drafter, folder), fix, options.onProgress);
}

export async function checkInstall(options: CheckOptions): Promise<Finding[]> {
  try {
    const { findings, checkpoint } = await checkModel(options);
    const { root, config } = checkpoint;
    for (const drafter of [DSPARK, ...QWEN_MODELS]) findings.push(...(await checkDrafter(drafter, root, options)));
    findings.push(...(await checkVision(root, options)));
    if (isKimiK3(config) && !findDrafter(DSPARK, root)) {
      findings.push({ status: 'warning', message: 'DSpark is not installed', fix: `run: ${setupCommand(root)}` });
    }
    return findings;
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return [errorFinding(error.message)];
  }
}
