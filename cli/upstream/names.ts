// Upstream's commands, flags and variables that have another name here, or no purpose.

export const RETIRED_COMMANDS: readonly (readonly [name: string, advice: string])[] = [
  ['benchmark', 'use "deltafin bench"'],
  ['setup-k3', '"deltafin setup" fetches the metadata with the weights, and "deltafin setup --check" checks it'],
  ['fetch-weights', 'use "deltafin setup --full", or "deltafin setup --stream" for the spine only'],
  ['convert-experts-scale4', 'use "deltafin placement plan --scale4", then "deltafin placement apply"'],
  ['pack-spine', 'the spine is read as it lies, so "deltafin run" needs no packing'],
];

interface RetiredFlags {
  readonly commands: readonly string[];
  readonly flags: readonly string[];
  readonly advice: string;
  /** The command does what was meant without it. */
  readonly isHarmless?: true;
}

const SERVING = ['run', 'coordinate'];
const ONE_DEVICE = '--device chooses where everything runs';
const AUTOMATIC = 'the spine is read with as many threads as it needs';

export const RETIRED_FLAGS: readonly RetiredFlags[] = [
  { commands: SERVING, flags: ['--expert-backend <name>'], advice: ONE_DEVICE, isHarmless: true },
  { commands: SERVING, flags: ['--spine-read-threads <n>'], advice: AUTOMATIC, isHarmless: true },
  {
    commands: SERVING,
    flags: ['--router-trace-mode <mode>'],
    advice: '--router-trace FILE alone turns tracing on',
    isHarmless: true,
  },
  {
    commands: ['run'],
    flags: ['--layer-profile'],
    advice: 'use --stats, or the live page of "deltafin coordinate"',
    isHarmless: true,
  },
  { commands: ['run'], flags: ['--events-jsonl <path>'], advice: 'use --json, or "deltafin bench"' },
  { commands: ['setup-dspark'], flags: ['--audit-only'], advice: 'use "deltafin setup --dry-run"' },
  {
    commands: ['setup-dspark'],
    flags: ['--destination <path>'],
    advice: 'use --model-root; "run --draft-model DIR" reads a drafter from any folder',
  },
  {
    commands: ['warm-expert-cache'],
    flags: ['--cache <path>'],
    advice: 'use --model-root, whose k3-experts folder may be a link',
  },
  {
    commands: ['warm-expert-cache'],
    flags: ['--convert-npz', '--convert-workers <n>', '--convert-limit <n>', '--convert-throttle-ms <n>', '--keep-npz'],
    advice: '.npz experts are not read; convert them with upstream, or let "deltafin setup --full" fetch them',
  },
];

/** These work as defaults for their flags. */
export const FLAG_VARIABLES: readonly (readonly [variable: string, flag: string])[] = [
  ['K3_DEV', '--device'],
  ['K3_SPINE', '--spine'],
  ['K3_REASONING_EFFORT', '--reasoning-effort'],
  ['K3_SERVER_QUEUE', '--queue'],
  ['K3_TRACE_PATH', '--router-trace'],
];

interface RetiredVariables {
  readonly commands: readonly string[];
  readonly names: readonly string[];
  readonly advice: string;
  readonly isNeedless?: () => boolean;
}

export const RETIRED_VARIABLES: readonly RetiredVariables[] = [
  { commands: SERVING, names: ['K3_MOE'], advice: ONE_DEVICE },
  { commands: SERVING, names: ['K3_SPINE_READ_THREADS'], advice: AUTOMATIC },
  {
    commands: SERVING,
    names: ['K3_TRACE'],
    advice: 'name a file with --router-trace or K3_TRACE_PATH',
    isNeedless: () => Boolean(process.env.K3_TRACE_PATH) || process.env.K3_TRACE === 'off',
  },
  {
    commands: ['setup', 'setup-qwen', 'setup-dspark', 'warm-expert-cache'],
    names: ['K3_HF_HOST', 'K3_HF_PATH'],
    advice: 'name a mirror with HF_ENDPOINT, and a repository with --repo and --revision',
  },
];
