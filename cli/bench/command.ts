// `deltafin bench`: its own flags, and its subcommands.
import { Command, Option } from 'commander';
import { UserError } from '../../support/errors.js';
import { collect, integerIn, numberIn } from '../common/arguments.js';
import { addArmFlags } from './arms.js';
import { registerBenchBulk } from './bulk.js';
import { registerBenchDownload } from './download.js';
import { registerBenchDrafting, registerBenchDSpark } from './drafting.js';
import { registerBenchDrives } from './drives.js';
import { registerBenchGrammar } from './grammar.js';
import { registerBenchKernels } from './kernels.js';
import { registerBenchOpen } from './open.js';
import { runOption } from './options.js';
import { registerBenchReport } from './report.js';
import { addRigFlags, type RigFlags } from './rig.js';
import type { BenchFlags } from './run.js';
import { registerBenchServer } from './server.js';
import { registerBenchSynth } from './synth.js';
import { registerBenchVision } from './vision.js';

const SUBCOMMANDS = [
  registerBenchReport,
  registerBenchKernels,
  registerBenchVision,
  registerBenchSynth,
  registerBenchDrives,
  registerBenchServer,
  registerBenchBulk,
  registerBenchGrammar,
  registerBenchDrafting,
  registerBenchDSpark,
  registerBenchOpen,
  registerBenchDownload,
];

function addModelFlags(bench: Command): Command {
  const expectedIds = new Option('--expect-token-ids <ids>', 'fail unless every answer has these ids: 1,2,3');
  expectedIds.parseArg = runOption('prompt-ids').parseArg;
  for (const name of ['prompt', 'prompt-ids', 'chat', 'reasoning-effort']) bench.addOption(runOption(name));
  return bench
    .option('--max-new <n>', 'stop after this many tokens', integerIn(1), 32)
    .option('--reps <n>', 'cold runs of each arm', integerIn(1, 100), 3)
    .option('--arm <name=flags>', "a variant to compare, such as 'cold=--cache-gb 0'; repeatable", collect)
    .option('--peer <command>', 'another engine to time, as a shell command; repeatable', collect)
    .option('--expect-text <text>', 'fail unless every answer is this text')
    .addOption(expectedIds)
    .option('--timeout <seconds>', 'for each run', numberIn(0.001, 1e6), 3600);
}

/** A flag that the chosen kind of run would ignore is refused. */
function refuseFlags(bench: Command, addFlags: (command: Command) => Command, reason: string): void {
  const { options } = addFlags(new Command());
  const given = options.find((option) => bench.getOptionValueSource(option.attributeName()) === 'cli');
  if (given) throw new UserError(`--${given.name()} ${reason}`);
}

async function benchAction(flags: BenchFlags & RigFlags, bench: Command): Promise<void> {
  if (flags.rig) {
    refuseFlags(bench, (command) => addModelFlags(command).option('--monitoring'), 'does not go with --rig');
  } else {
    refuseFlags(bench, addRigFlags, 'needs --rig reference');
  }
  const { benchModel, benchRig } = await import('./run.js');
  await (flags.rig ? benchRig : benchModel)(flags);
}

export function registerBench(program: Command): void {
  const bench = program
    .command('bench')
    .description('time cold runs of a model, beside the floors that this machine sets')
    .enablePositionalOptions();
  for (const register of SUBCOMMANDS) register(bench);
  addModelFlags(bench)
    .option('--out <file>', 'where to save the run (default: in bench/ of deltafin’s home)')
    .option('--json', 'print one JSON object');
  addRigFlags(addArmFlags(bench)).action(benchAction);
}
