// Sets the arms of saved runs side by side: their rates, their gains over the first, and what differs between them.
import { gain, threeDigits } from '../../support/text-table.js';
import { flagWords, modelName } from './describe.js';
import { figuresOf } from './figures.js';
import type { Arm, BenchRun } from './record.js';

export interface ComparedArm {
  readonly label: string;
  readonly arm: Arm;
  readonly run: BenchRun;
}

type Cells = [head: string[], rows: string[][]];

/** Tokens a second. A prefill is divided by its tokens, so that prompts of different lengths can be compared. */
function rateOf({ arm, run }: ComparedArm, phase: 'decode' | 'prefill'): number | undefined {
  const seconds = figuresOf(run).find(({ of, figure }) => of === arm.name && figure === phase)?.seconds.median;
  const tokens = phase === 'decode' ? 1 : arm.trials[0].prefill.tokens;
  return seconds && tokens ? tokens / seconds : undefined;
}

export function rateCells(arms: readonly ComparedArm[]): Cells {
  const cell = (compared: ComparedArm, phase: 'decode' | 'prefill'): string => {
    const [rate, first] = [rateOf(compared, phase), rateOf(arms[0], phase)];
    if (rate === undefined) return '';
    const isSimulated = phase === 'decode' && compared.arm.trials[0].decode.simulated_tokens !== undefined;
    const notes = [
      ...(first && compared !== arms[0] ? [gain(rate, first)] : []),
      ...(isSimulated ? ['simulated'] : []),
    ];
    return threeDigits(rate) + (notes.length > 0 ? ` (${notes.join(', ')})` : '');
  };
  return [
    ['Arm', 'Decode, tokens/s', 'Prefill, tokens/s'],
    arms.map((compared) => [compared.label, cell(compared, 'decode'), cell(compared, 'prefill')]),
  ];
}

function conditionsOf({ arm, run }: ComparedArm, prompts: readonly string[]): Record<string, string> {
  const { host } = run;
  return {
    model: modelName(arm, run),
    prompt: `prompt ${prompts.indexOf(arm.prompt_ids.join()) + 1}, of ${arm.prompt_ids.length} tokens`,
    answer: `${arm.trials[0].ids.length} new tokens`,
    flags: flagWords(arm),
    monitoring: `monitoring ${arm.monitoring ? 'on' : 'off'}`,
    machine: run.machine ? `the ${run.machine} rig` : `${host.cpu}, ${host.cores} cores`,
    version: `deltafin ${run.deltafin}`,
  };
}

/** The conditions that are not the same for all the arms, and each arm's values of them. */
export function differences(arms: readonly ComparedArm[]): { readonly names: string[]; readonly cells: Cells } {
  const prompts = [...new Set(arms.map(({ arm }) => arm.prompt_ids.join()))];
  const all = arms.map((compared) => conditionsOf(compared, prompts));
  const names = Object.keys(all[0]).filter((name) => all.some((conditions) => conditions[name] !== all[0][name]));
  const rows = arms.map(({ label }, at) => [label, names.map((name) => all[at][name]).join('; ')]);
  return { names, cells: [['Arm', 'Conditions'], rows] };
}
