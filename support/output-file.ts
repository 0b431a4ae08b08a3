// Writes a command's output file. A mistyped name must not cost the user a file of another kind.
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { replaceFile } from './durable.js';
import { messageOf, UserError } from './errors.js';
import { makeFolder } from './files.js';
import { readTextFile } from './text-file.js';

export interface OutputKind {
  /** With its article, such as "a plan". */
  readonly name: string;
  /** For a kind that may have any size: `matches` sees only this much of the file's start. */
  readonly headBytes?: number;
  /** Whether an existing file's text is of this kind. Throwing means no. */
  matches(text: string): boolean;
}

const MAX_REPLACED_BYTES = 256 << 20;

function textOf(path: string, { headBytes }: OutputKind): string {
  if (headBytes === undefined) return readTextFile(path, MAX_REPLACED_BYTES);
  const descriptor = openSync(path, 'r');
  try {
    const head = Buffer.alloc(headBytes);
    return head.toString('utf8', 0, readSync(descriptor, head));
  } finally {
    closeSync(descriptor);
  }
}

function isReplaceable(path: string, kind: OutputKind): boolean {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return true;
    return stats.isFile() && (stats.size === 0 || kind.matches(textOf(path, kind)));
  } catch (error) {
    // Where nothing can lie at the path, the write reports the cause.
    return error instanceof Error && 'syscall' in error;
  }
}

/** Call this before long work, so that the refusal comes first. */
export function checkOutput(path: string, kind: OutputKind): void {
  if (!isReplaceable(path, kind)) throw new UserError(`${path} exists and is not ${kind.name}; give another name`);
}

/** The file is replaced whole or not at all. */
export async function replaceOutput(path: string, kind: OutputKind, text: string): Promise<void> {
  checkOutput(path, kind);
  makeFolder(dirname(path));
  await replaceFile(path, text).catch((error: unknown) => {
    throw new UserError(`cannot write ${path}: ${messageOf(error)}`);
  });
}
