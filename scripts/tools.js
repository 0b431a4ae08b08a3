// What the build's steps share: the project's folder, messages and child processes.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));
export const dist = join(root, 'dist');

/** A package ships its JavaScript built, and has no TypeScript to build. */
export const isCheckout = existsSync(join(root, 'tsconfig.json'));

/** Its message is all that the user needs. */
export class BuildError extends Error {}

/** @param {string} message */
export const say = (message) => process.stderr.write(`deltafin: ${message}\n`);

/**
 * Whether the command succeeded. Its output goes to stderr, since stdout may be a model's answer.
 * @param {string} command
 * @param {string[]} args
 */
export const run = (command, args) => spawnSync(command, args, { cwd: root, stdio: ['ignore', 2, 2] }).status === 0;
