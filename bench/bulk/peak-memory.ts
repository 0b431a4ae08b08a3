// Loaded with `node --import` ahead of a command, whose peak resident memory it prints as the last line of stdout.
import { writeSync } from 'node:fs';
import { isMainThread } from 'node:worker_threads';

if (isMainThread) process.on('exit', () => writeSync(1, `\n${1024 * process.resourceUsage().maxRSS}\n`));
