// The machines that the rig stands in for. The real GPU and RAM are limited to their sizes, and the drives are emulated.
import type { EngineOptions } from '../../coordinator/types.js';
import type { PlannerDrive } from '../../placement/planner/planner.js';
import { REFERENCE_DRIVES } from '../drives/reference-drives.js';
import type { MachineName } from './names.js';

export interface Machine {
  /** Without a size, all that the host has is used. */
  readonly vramGb?: number;
  readonly ramGb?: number;
  readonly drives: readonly PlannerDrive[];
  /** Whether some of the drives' reads are slow, as a real drive's are. */
  readonly latencyTail?: boolean;
}

export const MACHINES: Readonly<Record<MachineName, Machine>> = {
  reference: { drives: REFERENCE_DRIVES },
  workstation: { vramGb: 96, ramGb: 128, drives: REFERENCE_DRIVES },
  enthusiast: { vramGb: 32, ramGb: 128, drives: REFERENCE_DRIVES },
  desktop: { vramGb: 24, ramGb: 64, drives: [{ rate: 7.1e9, capacity: 2e12 }] },
};

/** The share of a machine's RAM that the engine takes by default. */
const RAM_BUDGET = 0.9;

/** The user's own `--vram-gb` and `--ram-gb` win. */
export const limitedTo = ({ vramGb, ramGb }: Machine, options: EngineOptions): EngineOptions => ({
  ...options,
  vramGb: options.vramGb ?? vramGb,
  ramGb: options.ramGb ?? (ramGb && RAM_BUDGET * ramGb),
});
