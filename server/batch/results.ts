// Owns a batch's output, which is OpenAI's JSON Lines with one line for each request, in the order of finishing. The
// file only grows, and it is the record of what is done, so that a resumed batch answers each request exactly once.
import { z } from 'zod';
import { UserError } from '../../support/errors.js';
import { readLines } from '../../support/text-lines.js';
import type { Refusal } from '../api-error.js';
import { isTorn, LineFile, readWholeLines } from './line-file.js';
import { ID_PREFIX, idOfLine, MAX_LINE_BYTES, type BatchRequest } from './requests.js';

const LINE_START = `{"id":"${ID_PREFIX}`;
const resultFields = z.object({ id: z.string().startsWith(ID_PREFIX), line: z.int() });

function resultOf(text: string): z.infer<typeof resultFields> | undefined {
  try {
    return resultFields.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

export class Results {
  private file?: LineFile;

  private constructor(
    private readonly path: string,
    private readonly wholeBytes: number,
    private readonly answeredLines: ReadonlySet<number>,
  ) {}

  /** Reads what earlier runs wrote, and changes nothing. A file that is not this input's output is refused. */
  static async read(path: string, inputPath: string): Promise<Results> {
    const foreign = new UserError(`${path} exists and is not the output of a batch; give another name`);
    const unmatched = new Map<number, string>();
    const { wholeBytes, tail } = await readWholeLines(path, (text) => {
      const result = resultOf(text);
      if (!result) throw foreign;
      unmatched.set(result.line, result.id);
    });
    if (!isTorn(tail, LINE_START)) throw foreign;
    const answeredLines = new Set(unmatched.keys());
    if (unmatched.size > 0) {
      for await (const line of readLines(inputPath, MAX_LINE_BYTES)) {
        if (unmatched.get(line.number) === idOfLine(line)) unmatched.delete(line.number);
      }
    }
    const [stranger] = unmatched.keys();
    if (unmatched.size === 0) return new Results(path, wholeBytes, answeredLines);
    throw new UserError(
      `${path} answers a line ${stranger} that ${inputPath} no longer has; undo that change, or give another --out`,
    );
  }

  /** Creates the file, or removes its torn line. */
  open(): void {
    this.file = new LineFile(this.path, this.wholeBytes);
  }

  has({ line }: BatchRequest): boolean {
    return this.answeredLines.has(line);
  }

  /** `body` is the JSON text that the server would send. */
  addAnswer(request: BatchRequest, body: string): void {
    this.add(request, 200, body, null);
  }

  /** A line that is not a request at all has no `body`, and so no response. */
  addRefusal(request: BatchRequest, { status, code, message }: Refusal, body?: object): void {
    this.add(request, status, body && JSON.stringify(body), { code: code ?? null, message });
  }

  async close(): Promise<void> {
    await this.file?.close();
  }

  private add(
    { id, customId, line }: BatchRequest,
    status: number,
    body: string | undefined,
    error: object | null,
  ): void {
    // A body may hold JSON as the model wrote it, in which a line break can only be whitespace.
    const response = body && `{"status_code":${status},"request_id":"${id}","body":${body.replace(/[\r\n]/g, ' ')}}`;
    const start = JSON.stringify({ id, custom_id: customId, line, error }).slice(0, -1);
    this.file?.append(`${start},"response":${response ?? 'null'}}`);
  }
}
