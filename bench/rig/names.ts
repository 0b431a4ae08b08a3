// The names of the rig's machines and scenarios, apart from their code so that the command line loads quickly.

export const MACHINE_NAMES = ['reference', 'workstation', 'enthusiast', 'desktop'] as const;
export type MachineName = (typeof MACHINE_NAMES)[number];

export const SCENARIO_NAMES = [
  'decode',
  'real-bytes',
  'small-gpu',
  'prefill',
  'long-context',
  'drafts',
  'replay',
  'synthetic-trace',
  'packing',
  'packing-uncached',
  'long-prompt',
  'look-ahead',
  'look-ahead-uncached',
  'wide-drafts',
  'batch',
  'batch-drafts',
  'scoring',
] as const;
export type ScenarioName = (typeof SCENARIO_NAMES)[number];

/** Those that run when none is named. */
export const DEFAULT_SCENARIOS = SCENARIO_NAMES.slice(0, SCENARIO_NAMES.indexOf('packing'));

/** Those that need a recorded router trace. */
export const REPLAYING: readonly ScenarioName[] = ['drafts', 'replay', 'packing'];
