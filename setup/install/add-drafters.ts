// Adds drafters to a model that is already installed, or checks them. Here, unlike in `setup`, a fault is an error.
import { readConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { checkDrafter, type CheckOptions } from '../check/check.js';
import { drafterFolder, installDrafters, type DrafterOptions } from './drafters.js';
import type { Finding } from '../check/finding.js';
import { HubClient, hubEndpoint } from '../hub/client.js';
import { DSPARK, QWEN_MODELS } from '../releases/drafters.js';
import { readManifest } from './manifest.js';
import { resolveInstall } from '../open/resolve.js';

const KINDS = { dspark: [DSPARK], qwen: QWEN_MODELS };

interface AddOptions extends Omit<DrafterOptions, 'hub'> {
  readonly modelRoot?: string;
  readonly onWarning: (message: string) => void;
}

/** Returns a line for each drafter that says where it is. */
export async function addDrafters(kind: keyof typeof KINDS, options: AddOptions): Promise<string[]> {
  const { root } = resolveInstall(options);
  const hub = new HubClient(hubEndpoint(readManifest(root)?.endpoint), options.onWarning);
  const faults = await installDrafters(KINDS[kind], root, readConfig(root), { ...options, hub });
  if (faults.length > 0) throw new UserError(faults.join('; '));
  return KINDS[kind].map((drafter) => `${drafter.name} is in ${drafterFolder(drafter, root)}`);
}

export async function checkDrafters(kind: keyof typeof KINDS, options: CheckOptions): Promise<Finding[]> {
  const { root } = resolveInstall(options);
  const findings: Finding[] = [];
  for (const drafter of KINDS[kind]) {
    const found = await checkDrafter(drafter, root, options);
    const absent: Finding = {
      status: 'error',
      message: `${drafter.name} is not installed`,
      fix: `run: deltafin setup-${kind}`,
    };
    findings.push(...(found.length > 0 ? found : [absent]));
  }
  return findings;
}
