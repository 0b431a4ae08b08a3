// Reads `score`'s input file, in which each line that is not blank is one document.
import { statSync } from 'node:fs';
import { checkPrompt } from '../../coordinator/request.js';
import { documentIds } from '../../coordinator/scoring/document-ids.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { messageOf, UserError } from '../../support/errors.js';
import { readLines } from '../../support/text-lines.js';

const MAX_LINE_BYTES = 32 << 20;

export interface InputSize {
  readonly tokens: number;
  /** The length of the longest document. */
  readonly longest: number;
}

function parseLine(line: string): unknown {
  const [first] = line.trimStart();
  if (first === '[') throw new UserError('it begins a list; give one JSON object on each line');
  try {
    return JSON.parse(line);
  } catch (error) {
    const hint = first === '{' ? messageOf(error) : 'if the file is plain text, name it .txt';
    throw new UserError(`it is not JSON: ${hint}`);
  }
}

export class InputFile {
  /** Undefined until the first line has decided it, if the file's name does not. */
  private isJson: boolean | undefined;

  constructor(
    private readonly path: string,
    private readonly tokenizer: Tokenizer,
    private readonly vocabulary: number,
  ) {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (stats && !stats.isFile())
      throw new UserError(`${path} is not a file; score reads its input twice, so save it first`);
    const extension = /\.(txt|jsonl?|ndjson)(\.gz)?$/.exec(path.toLowerCase())?.[1];
    this.isJson = extension === undefined ? undefined : extension !== 'txt';
  }

  /** Each document's ids, read as they are asked for. Throws a UserError that names a line which cannot be scored. */
  async *documents(context: number): AsyncGenerator<number[]> {
    for await (const { number, text } of readLines(this.path, MAX_LINE_BYTES)) {
      try {
        const ids = this.idsOf(text);
        checkPrompt(ids, this.vocabulary, context);
        yield ids;
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        throw new UserError(`${this.path}, line ${number}: ${error.message}`);
      }
    }
  }

  /** Reads every document once, and keeps none. */
  async check(context: number): Promise<InputSize> {
    let [tokens, longest] = [0, 0];
    for await (const { length } of this.documents(context))
      [tokens, longest] = [tokens + length, Math.max(longest, length)];
    if (tokens === 0) throw new UserError(`${this.path} is empty`);
    return { tokens, longest };
  }

  private idsOf(line: string | undefined): number[] {
    if (line === undefined) throw new UserError(`it is longer than ${MAX_LINE_BYTES >> 20} MiB`);
    this.isJson ??= line.trimStart().startsWith('{');
    return this.isJson ? documentIds(this.tokenizer, parseLine(line), line) : documentIds(this.tokenizer, line);
  }
}
