// deltafin placement plan | simulate | apply | verify: the flags. The actions load when one runs.
import { Option, type Command } from 'commander';
import { collect, integerIn, numberIn } from '../common/arguments.js';
import { addMachineFlags, packExpertsOption } from './flags.js';
import type { PlanFlags, SimulateFlags } from './planning.js';
import type { StoreFlags } from './stores.js';

const planning = () => import('./planning.js');
const stores = () => import('./stores.js');

const addStoreFlags = (command: Command): Command =>
  command
    .argument('<plan>', 'a plan file')
    .option('--model-root <dir>', 'the model (default: the one that the plan was made for)')
    .option('--from <spec>', 'another copy of the experts to read from; repeatable', collect);

export function registerPlacement(program: Command): void {
  const placement = program.command('placement').description('spread the experts over several drives');
  addMachineFlags(placement.command('plan'))
    .description('choose what each drive holds, and predict the speed')
    .option('--model-root <dir>', 'the model; only its config.json is needed')
    .addOption(new Option('--model <name>', 'plan Kimi K3 with none of its files').choices(['k3']))
    .requiredOption(
      '--drive <spec...>',
      'PATH_OR_URL[,rate=7.1GB/s][,capacity=1TB][,limit=200MB/s]; what is not given is measured',
    )
    .option('--usage <file...>', 'expert counts: usage JSON, gzipped or not, or a heat profile')
    .option('--trace <file...>', 'router traces to count experts from')
    .option('--survive <n>', 'keep every byte readable after losing this many drives (default: 0)', integerIn(0, 29))
    .option('--scale4', 'store scale bytes in four bits: 3% less to read, restored exactly')
    .addOption(packExpertsOption())
    .option('--fresh', 'lay existing stores out anew, instead of keeping what they hold')
    .requiredOption('--out <file>', 'where to write the plan')
    .action(async (flags: PlanFlags) => (await planning()).plan(flags));
  addMachineFlags(placement.command('simulate'))
    .description('run the dispatcher on a virtual clock, beside simpler layouts, for 1 to N drives')
    .argument('<plan>', 'a plan file')
    .option('--trace <file>', 'a router trace to replay; repeatable (default: synthetic routing)', collect)
    .option(
      '--slow <factor>',
      'make one drive, picked at random, this many times slower in some layers',
      numberIn(1, 1000),
    )
    .option('--slow-share <share>', 'the share of layers that have a slow drive (default: 0.05)', numberIn(0, 1))
    .option('--json', 'print JSON')
    .option('--report <file>', 'also draw it, as one HTML file')
    .action(async (file: string, flags: SimulateFlags) => (await planning()).simulate(file, flags));
  addStoreFlags(placement.command('apply'))
    .description('write the stores; it resumes, and after a new plan copies only what changed')
    .action(async (file: string, flags: StoreFlags) => (await stores()).apply(file, flags));
  addStoreFlags(placement.command('verify'))
    .description('reread everything and compare it with the checksums')
    .option('--repair', 'restore what is damaged or missing from another holder')
    .action(async (file: string, flags: StoreFlags) => (await stores()).verify(file, flags));
}
