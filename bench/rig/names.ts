// The names of the rig's scenarios, apart from their code so that the command line loads quickly.

export const SCENARIO_NAMES = [
  'decode',
  'real-bytes',
  'small-gpu',
  'prefill',
  'long-context',
  'drafts',
  'replay',
  'synthetic-trace',
] as const;
export type ScenarioName = (typeof SCENARIO_NAMES)[number];

/** Those that need a recorded router trace. */
export const REPLAYING: readonly ScenarioName[] = ['drafts', 'replay'];
