// The build scripts, on a small project with a stand-in Makefile, in a path with spaces.
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import semver from 'semver';
import { packageRoot } from '../../support/package-root.js';
import { scratchFolder, startNode } from '../helpers/product.js';
import { expectOneLine, succeeded } from '../helpers/setup.js';

const MAKEFILE = `ADDONS := cpu cuda io
../build/%.node:
\tmkdir -p ../build && test "$*" != "$(BROKEN)" && echo built && touch $@
`;

function project() {
  const root = join(scratchFolder(), 'a project');
  for (const folder of ['native', 'cli']) mkdirSync(join(root, folder), { recursive: true });
  cpSync(join(packageRoot, 'scripts'), join(root, 'scripts'), { recursive: true });
  symlinkSync(join(packageRoot, 'node_modules'), join(root, 'node_modules'));
  writeFileSync(join(root, 'package.json'), '{"type": "module"}');
  writeFileSync(join(root, 'tsconfig.json'), '{"include": ["cli"]}');
  writeFileSync(join(root, 'native/Makefile'), MAKEFILE);
  const build = (part, env = {}) =>
    startNode([join(root, 'scripts/build.js'), part], { env: { CI: '', DELTAFIN_BACKENDS: '', ...env } }).exited;
  const addons = () => readdirSync(join(root, 'build')).filter((name) => name.endsWith('.node'));
  return { root, build, addons };
}

test('output goes when its source does', async () => {
  const { root, build } = project();
  for (const name of ['kept', 'gone']) writeFileSync(join(root, `cli/${name}.ts`), 'export const one: number = 1;');
  await succeeded(build('js'));
  expect(existsSync(join(root, 'dist/cli/gone.js'))).toBe(true);
  rmSync(join(root, 'cli/gone.ts'));
  await succeeded(build('js'));
  expect(readdirSync(join(root, 'dist/cli'))).toEqual(['kept.js']);
});

test('a program’s bundle follows the modules in it, loads a heavy library only when asked, and goes with its source', async () => {
  const { root, build } = project();
  const write = (name, text) => writeFileSync(join(root, `cli/${name}.ts`), text);
  const bundle = join(root, 'dist/programs/cli/main.js');
  const run = async (...args) => (await succeeded(startNode([bundle, ...args]).exited)).stdout;
  write(
    'main',
    `import { createRequire } from 'node:module';
    if (process.argv[2]) console.log((await import('./heavy.js')).text);
    console.log(Object.keys(createRequire(import.meta.url).cache).some((path) => path.includes('yaml')));`,
  );
  for (const word of ['old', 'new']) {
    write('heavy', `import { stringify } from 'yaml'; export const text = stringify(['${word}']).trim();`);
    await succeeded(build('js'));
    expect(await run('heavy')).toBe(`- ${word}\ntrue\n`);
  }
  expect(await run()).toBe('false\n');
  rmSync(join(root, 'cli/main.ts'));
  await succeeded(build('js'));
  expect(existsSync(bundle)).toBe(false);
});

test('a missing compiler or make is named', async () => {
  const { build } = project();
  expectOneLine(await build('addons', { CXX: 'no-such-compiler' }), /needs a C\+\+17 compiler.*(install|xcode)/);
  expectOneLine(await build('addons', { CXX: 'true', PATH: scratchFolder() }), /needs make/);
});

test('a GPU backend that fails leaves the CPU build, unless it was asked for or this is CI', async () => {
  const { build, addons } = project();
  const { stdout, stderr } = await succeeded(build('addons', { BROKEN: 'cuda' }));
  expect([stdout, addons()]).toEqual(['', ['cpu.node', 'io.node']]);
  expect(stderr).toMatch(/cuda addon did not build, so deltafin will run on the CPU/);
  expect((await build('addons', { BROKEN: 'cuda', CI: '1' })).code).toBe(1);
  expect((await build('addons', { BROKEN: 'cuda', DELTAFIN_BACKENDS: 'cuda' })).code).toBe(1);
});

test('a choice of backends is remembered', async () => {
  const { build, addons } = project();
  await succeeded(build('addons', { DELTAFIN_BACKENDS: 'CPU' }));
  await succeeded(build('addons'));
  expect(addons()).toEqual(['cpu.node', 'io.node']);
  expectOneLine(await build('addons', { DELTAFIN_BACKENDS: 'cpu,metal' }), /metal backend needs macOS/);
  expectOneLine(await build('addons', { DELTAFIN_BACKENDS: 'rocm' }), /names "rocm"/);
  await succeeded(build('addons', { DELTAFIN_BACKENDS: 'auto' }));
  expect(addons()).toContain('cuda.node');
});

test('dependencies are installed only when they differ from the lock file', async () => {
  const { root, build } = project();
  const PATH = scratchFolder();
  writeFileSync(join(PATH, 'npm'), '#!/bin/sh\necho "npm $*"\n', { mode: 0o755 });
  const lock = (version) => {
    const packages = { '': {}, 'node_modules/zod': { version }, 'node_modules/absent': { version, optional: true } };
    writeFileSync(join(root, 'package-lock.json'), JSON.stringify({ packages }));
  };
  lock(JSON.parse(readFileSync(join(root, 'node_modules/zod/package.json'), 'utf8')).version);
  expect(await build('dependencies', { PATH })).toMatchObject({ code: 0, stderr: '' });
  lock('99.0.0');
  expect(await build('dependencies', { PATH })).toMatchObject({
    stdout: '',
    stderr: expect.stringContaining('npm ci'),
  });
});

test('no locked package warns on the oldest Node that we name', () => {
  const { packages } = JSON.parse(readFileSync(join(packageRoot, 'package-lock.json'), 'utf8'));
  const oldest = semver.minVersion(packages[''].engines.node);
  const tooNew = Object.entries(packages).filter(
    ([, { engines, optional }]) => !optional && engines?.node && !semver.satisfies(oldest, engines.node),
  );
  expect(tooNew.map(([name]) => name)).toEqual([]);
  expect(readFileSync(join(packageRoot, 'README.md'), 'utf8')).toContain(`Node ${oldest.major}.${oldest.minor} or`);
});
