// Writes `score`'s output. The lines go to a `.part` file as they come, which takes the output's name once it is whole.
import { rm, rename, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Score } from '../../coordinator/scoring/documents.js';
import { LineFile } from '../../server/batch/line-file.js';
import { messageOf, UserError } from '../../support/errors.js';
import { makeFolder } from '../../support/files.js';
import { checkOutput, type OutputKind } from '../../support/output-file.js';
import { sum } from '../../support/units.js';

const SCORES: OutputKind = {
  name: 'an output of deltafin score',
  // This holds the ids of a document of two million tokens.
  headBytes: 16 << 20,
  matches: (text) => /^\{"ids":\[[\d,]*\],"token_logprobs":\[null/.test(text),
};

export const lineOf = ({ ids, tokenLogprobs, topIds, topLogprobs, perplexity }: Score): string =>
  JSON.stringify({ ids, token_logprobs: tokenLogprobs, top_ids: topIds, top_logprobs: topLogprobs, perplexity });

/** What some lines of scores add up to. */
export class Totals {
  documents = 0;
  tokens = 0;
  logprob = 0;

  add(tokenLogprobs: Score['tokenLogprobs']): void {
    this.documents++;
    this.tokens += tokenLogprobs.length;
    this.logprob += sum(tokenLogprobs.map((value) => value ?? 0));
  }
}

export class ScoreWriter {
  readonly partPath: string;
  private file: LineFile | undefined;

  /** Refuses at once to replace a file of another kind. */
  constructor(private readonly path: string) {
    this.partPath = `${path}.part`;
    checkOutput(path, SCORES);
  }

  /** Goes on after the first `keptBytes` of the `.part` file. */
  open(keptBytes: number): void {
    makeFolder(dirname(this.path));
    this.file = new LineFile(this.partPath, keptBytes);
  }

  write(score: Score): void {
    this.file?.append(lineOf(score));
  }

  async finish(): Promise<void> {
    const { file, partPath, path } = this;
    this.file = undefined;
    try {
      await file?.close();
      if ((await stat(partPath)).size !== file?.bytes) throw new Error(`another process wrote to ${partPath}`);
      await rename(partPath, path);
    } catch (error) {
      throw new UserError(`cannot write ${path}: ${messageOf(error)}`);
    }
  }

  /** After a failure, a `.part` file stays only if it holds something. */
  async close(): Promise<void> {
    await this.file?.close().catch(() => undefined); // The failure itself matters more.
    if (this.file?.bytes === 0) await rm(this.partPath, { force: true });
  }
}
