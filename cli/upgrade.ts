// `deltafin upgrade`: moves a git checkout to its newest version.
import type { Command } from 'commander';
import { packageRoot } from '../support/package-root.js';

export function registerUpgrade(program: Command): void {
  program
    .command('upgrade')
    .description('fast-forward this checkout and rebuild it with the same backends; models are not touched')
    .action(async () => {
      const { upgrade } = await import('../setup/upgrade.js');
      console.log(await upgrade(packageRoot));
    });
}
