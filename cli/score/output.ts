// Writes `score`'s output. The lines go to a `.part` file as they come, which takes the output's name once it is whole.
import { open, rename, rm, type FileHandle } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Score } from '../../coordinator/scoring/documents.js';
import { messageOf, UserError } from '../../support/errors.js';
import { makeFolder } from '../../support/files.js';
import { checkOutput, type OutputKind } from '../../support/output-file.js';

const SCORES: OutputKind = {
  name: 'an output of deltafin score',
  matches: (text) => /^\{"ids":\[[\d,]*\],"token_logprobs":\[null/.test(text),
};

export class ScoreWriter {
  readonly partPath: string;
  /** How many documents have been written. */
  lines = 0;
  private file: FileHandle | undefined;

  /** Refuses at once to replace a file of another kind. */
  constructor(private readonly path: string) {
    this.partPath = `${path}.part`;
    for (const each of [path, this.partPath]) checkOutput(each, SCORES);
  }

  async open(): Promise<void> {
    makeFolder(dirname(this.path));
    this.file = await this.writing(open(this.partPath, 'w'));
  }

  async write({ ids, tokenLogprobs, topIds, topLogprobs, perplexity }: Score): Promise<void> {
    const line = { ids, token_logprobs: tokenLogprobs, top_ids: topIds, top_logprobs: topLogprobs, perplexity };
    await this.writing(this.file?.appendFile(`${JSON.stringify(line)}\n`));
    this.lines++;
  }

  async finish(): Promise<void> {
    await this.writing(this.file?.sync());
    await this.writing(rename(this.partPath, this.path));
  }

  /** After a failure, a `.part` file stays only if it holds something. */
  async close(): Promise<void> {
    await this.file?.close();
    if (this.file && this.lines === 0) await rm(this.partPath, { force: true });
  }

  private async writing<Result>(step: Promise<Result> | undefined): Promise<Result | undefined> {
    return step?.catch((error: unknown) => {
      throw new UserError(`cannot write ${this.path}: ${messageOf(error)}`);
    });
  }
}
