// The four drives of the reference rig, in bytes a second and bytes.
import type { PlannerDrive } from '../../placement/planner/planner.js';

export const REFERENCE_DRIVES: readonly PlannerDrive[] = [
  { rate: 13.6e9, capacity: 1.22e12 },
  { rate: 7.1e9, capacity: 1.45e12 },
  { rate: 7.1e9, capacity: 0.88e12 },
  { rate: 5.7e9, capacity: 0.47e12 },
];
