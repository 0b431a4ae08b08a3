// Upgrades, with real git, of a small project that has deltafin's entry points.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { upgrade } from '../../setup/upgrade.js';
import { scratchFolder } from '../helpers/product.js';

const IDENTITY = ['-c', 'user.name=Test', '-c', 'user.email=test@example.invalid', '-c', 'commit.gpgsign=false'];
const git = (cwd, ...args) => execFileSync('git', [...IDENTITY, ...args], { cwd, stdio: 'pipe', encoding: 'utf8' });
const read = (...path) => readFileSync(join(...path), 'utf8');

const buildScript = (version) => `
  const fs = require('node:fs');
  for (const folder of ['dist', 'build']) fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync('dist/version', '${version}');
  fs.writeFileSync('build/backends.txt', process.env.DELTAFIN_BACKENDS);
  for (const name of process.env.DELTAFIN_BACKENDS.split(',')) fs.writeFileSync('build/' + name + '.node', '${version}');`;

function write(folder, files) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
}

function commit(folder, files) {
  write(folder, files);
  git(folder, 'add', ...Object.keys(files));
  git(folder, 'commit', '-m', 'Change');
}

function checkout() {
  const [origin, root] = [scratchFolder(), join(scratchFolder(), 'my checkout')];
  git(origin, 'init');
  commit(origin, { 'scripts/build.js': buildScript('old'), 'bin/deltafin.js': '' });
  git(origin, 'clone', '.', root);
  write(root, {
    'dist/version': 'old',
    'build/cpu.node': 'old',
    'build/cuda.node': 'old',
    'k3-experts/L1-E0.bin': 'kept',
  });
  return { origin, root };
}

test('it fast-forwards, rebuilds the same backends and leaves models alone', async () => {
  const { origin, root } = checkout();
  expect(await upgrade(root)).toMatch(/up to date/);
  commit(origin, { 'scripts/build.js': buildScript('new') });
  expect(await upgrade(root)).toMatch(/upgraded/);
  expect(git(root, 'rev-parse', 'HEAD')).toBe(git(origin, 'rev-parse', 'HEAD'));
  const files = ['dist/version', 'build/cuda.node', 'k3-experts/L1-E0.bin'];
  expect(files.map((name) => read(root, name))).toEqual(['new', 'new', 'kept']);
  expect(['.upgrade', 'build/backends.txt', 'build/metal.node'].filter((name) => existsSync(join(root, name)))).toEqual(
    [],
  );
});

test.each([
  ['does not build', { 'scripts/build.js': `${buildScript('new')} process.exit(1);` }],
  ['does not run', { 'scripts/build.js': buildScript('new'), 'bin/deltafin.js': 'process.exit(1);' }],
])('a version that %s changes nothing', async (_, files) => {
  const { origin, root } = checkout();
  const head = git(root, 'rev-parse', 'HEAD');
  commit(origin, files);
  await expect(upgrade(root)).rejects.toThrow(/this one is unchanged/);
  expect([git(root, 'rev-parse', 'HEAD'), read(root, 'dist/version')]).toEqual([head, 'old']);
});

test('a dirty, diverged or detached checkout is refused', async () => {
  const { origin, root } = checkout();
  commit(origin, { theirs: '' });
  write(root, { 'bin/deltafin.js': '// Mine.' });
  await expect(upgrade(root)).rejects.toThrow(/uncommitted changes/);
  git(root, 'commit', '-am', 'Mine');
  await expect(upgrade(root)).rejects.toThrow(/diverged/);
  git(root, 'checkout', '--detach');
  await expect(upgrade(root)).rejects.toThrow(/not on a branch/);
});

test('a package is given its npm command', async () => {
  const project = scratchFolder();
  expect(await upgrade(join(project, 'node_modules/deltafin'))).toContain('npm update --global deltafin');
  write(project, { 'package.json': '{}' });
  expect(await upgrade(join(project, 'node_modules/deltafin'))).toContain(`npm update --prefix "${project}" deltafin`);
});
