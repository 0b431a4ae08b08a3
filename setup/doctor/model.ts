// Checks the installed model: that it is complete, that it fits in memory, and that its drives can be read.
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import type { Checkpoint } from '../../model/types.js';
import { checkInstall, type CheckOptions } from '../check/check.js';
import { resolveInstall } from '../open/resolve.js';
import { checkBlocks, checkDrives } from './drives.js';
import { isSound, type Finding } from './finding.js';
import { checkFit, type Card } from './memory.js';

/** Undefined when the model does not open, which the install's own check reports. */
async function openInstall(options: CheckOptions): Promise<{ checkpoint: Checkpoint; placement?: string } | undefined> {
  try {
    const { root, placement } = resolveInstall(options);
    return { checkpoint: await openCheckpoint(root), placement };
  } catch {
    return undefined;
  }
}

/** `devices` are those that `--device auto` chooses among. */
export async function checkModel(options: CheckOptions, devices: readonly Card[] = []): Promise<Finding[]> {
  const completeness = (await checkInstall(options)).map((finding): Finding => ({ check: 'model', ...finding }));
  const install = await openInstall(options);
  if (!install) return completeness;
  const { checkpoint, placement } = install;
  const drives = await checkDrives(checkpoint, placement);
  // Only a plan given by flag needs this: `checkInstall` has just hashed the stores that `setup` made.
  if (options.deep && options.placement !== undefined && isSound([...completeness, ...drives])) {
    drives.push(...(await checkBlocks(checkpoint, options.placement, options.onProgress)));
  }
  return [...(devices.length > 0 ? [checkFit(checkpoint, hostMemory(), devices)] : []), ...completeness, ...drives];
}
