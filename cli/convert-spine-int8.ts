// The `convert-spine-int8` command.
import { Option, type Command } from 'commander';
import { deltafinHome } from '../support/home.js';
import { formatBytes } from '../support/units.js';
import { progressBar } from './common/terminal.js';

async function convert({ modelRoot, resume }: { modelRoot?: string; resume: boolean }): Promise<void> {
  const { openCheckpoint } = await import('../model/checkpoint.js');
  const { convertSpineToInt8 } = await import('../model/int8-convert.js');
  const { resolveInstall } = await import('../setup/open/resolve.js');
  const checkpoint = await openCheckpoint(resolveInstall({ modelRoot }).root);
  const bar = progressBar('Converting', formatBytes);
  const { folder, tensors, converted, bytes } = await convertSpineToInt8(checkpoint, {
    fallbackFolder: deltafinHome(),
    resume,
    onProgress: (done, total) => bar.update(done, total),
  }).finally(() => bar.stop());
  console.log(`The int8 spine is in ${folder}: ${formatBytes(bytes)} in ${tensors} tensors, ${converted} of them new.`);
  console.log('Use it with --spine int8. It is not weight-exact.');
}

export function registerConvertSpine(program: Command): void {
  program
    .command('convert-spine-int8')
    .description('make the half-size int8 spine for --spine int8, which is not weight-exact')
    .option('--model-root <dir>', 'the model (default: as for run)')
    .option('--no-resume', 'convert every tensor again')
    .addOption(new Option('--checkpoint-rows <n>', 'upstream’s flag; progress is kept per tensor').hideHelp())
    .action(convert);
}
