// The build. With no argument it does all that is needed to run: dependencies, dist/ with the library's types, and the addons.
// Name parts to build only those: `js`, `types`, `addons`, or one addon such as `cpu`.
import { buildAddons, buildAllAddons } from './addons.js';
import { installDependencies } from './dependencies.js';
import { buildDeclarations, buildJavaScript } from './javascript.js';
import { BuildError, isCheckout, say } from './tools.js';

/** @type {Record<string, () => void | Promise<void>>} */
const STEPS = {
  dependencies: installDependencies,
  js: buildJavaScript,
  types: buildDeclarations,
  addons: buildAllAddons,
  // npm also installs a git dependency's temporary clone, whose addons would be thrown away.
  install: () => (isCheckout && process.env._PACOTE_NO_PREPARE_ ? undefined : buildAllAddons()),
};

const everything = isCheckout ? ['dependencies', 'js', 'types', 'addons'] : ['addons'];
try {
  for (const part of process.argv.length > 2 ? process.argv.slice(2) : everything) {
    await (Object.hasOwn(STEPS, part) ? STEPS[part]() : buildAddons([part]));
  }
} catch (error) {
  const isPlain = error instanceof BuildError || (error instanceof Error && 'syscall' in error);
  if (!isPlain) throw error;
  say(error.message);
  process.exitCode = 1;
}
