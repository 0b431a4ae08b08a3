// The speed to expect of a model on a plan's drives, for this machine or for one of given sizes.
import type { K3Config } from '../../model/types.js';
import { effectiveRate, type Plan } from '../../placement/planner/plan.js';
import type { GivenSizes } from '../prediction/hardware.js';
import { predictFor, TYPICAL_SSD_RATE, type Prediction } from '../prediction/index.js';

/** With no plan, the model lies unpacked on one typical SSD. */
export function predictForPlan(
  config: K3Config,
  plan: Plan | undefined,
  { ramGb, vramGb, gpus }: GivenSizes,
): Promise<Prediction> {
  const driveRates = plan?.drives.map(effectiveRate) ?? [TYPICAL_SSD_RATE];
  return predictFor({ config, driveRates, packsExperts: plan?.packExperts ?? false, ramGb, vramGb, gpus });
}
