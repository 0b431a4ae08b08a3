// Keeps the tokens of a batch's unfinished answers, so that a killed batch goes on from them. Sequences' states are
// never written: they would wear an SSD out, and one prefill rebuilds them. The file is JSON Lines: a header, then a
// line for each token. Each start writes it anew without the finished answers, and so does a run in which it has doubled.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import { z } from 'zod';
import type { GeneratedToken } from '../../coordinator/types.js';
import { messageOf, UserError } from '../../support/errors.js';
import { savedJson, savedToken } from '../answers/saved-tokens.js';
import { LineFile, readWholeLines } from './line-file.js';

const VERSION = 1;
const MIN_REWRITE_BYTES = 2 ** 20;

const headerFields = z.object({ version: z.int(), settings: z.string() });
const tokenFields = z.object({ id: z.string(), choice: z.int().min(0).max(65_535), token: savedToken });

function parsed<Value>(schema: z.ZodType<Value>, text: string): Value | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

export class Checkpoint {
  /** For each request's id, the tokens of each of its choices. */
  private readonly answers = new Map<string, (GeneratedToken[] | undefined)[]>();
  private readonly path: string;
  private savedSettings?: string;
  private settings = '';
  private file?: LineFile;
  private rewriteAt = 0;

  private constructor(private readonly folder: string) {
    this.path = join(folder, 'tokens.jsonl');
  }

  /** Reading stops at a damaged line, since a later token would follow a gap. */
  static async read(folder: string): Promise<Checkpoint> {
    const checkpoint = new Checkpoint(folder);
    let isDamaged = false;
    await readWholeLines(checkpoint.path, (text) => (isDamaged ||= !checkpoint.load(text)));
    return checkpoint;
  }

  /** Keeps only these requests' tokens. */
  keepOnly(ids: ReadonlySet<string>): void {
    for (const id of this.answers.keys()) if (!ids.has(id)) this.forget(id);
  }

  /** `settings` names everything outside the input that decides an answer. */
  begin(settings: string): void {
    if ((this.savedSettings ?? settings) !== settings) {
      const remedy = `use the same again, or delete ${this.folder} to answer the rest with these`;
      throw new UserError(`this batch was begun with another model or other defaults; ${remedy}`);
    }
    this.settings = settings;
    this.rewrite();
  }

  has(id: string): boolean {
    return this.answers.has(id);
  }

  tokensOf(id: string, choice: number): readonly GeneratedToken[] {
    return this.answers.get(id)?.[choice] ?? [];
  }

  add(id: string, choice: number, token: GeneratedToken): void {
    this.remember(id, choice, token);
    this.file?.append(savedJson({ id, choice, token }));
    if ((this.file?.bytes ?? 0) > this.rewriteAt) this.rewrite();
  }

  forget(id: string): void {
    this.answers.delete(id);
  }

  /** Forgets an answer on disk too, so that its tokens can be added again from the first. */
  restart(id: string): void {
    this.forget(id);
    this.rewrite();
  }

  async close(): Promise<void> {
    await this.file?.close();
  }

  remove(): void {
    rmSync(this.path, { force: true });
  }

  private load(text: string): boolean {
    if (this.savedSettings === undefined) {
      const header = parsed(headerFields, text);
      if (header && header.version !== VERSION) throw new UserError(`${this.path} needs a later deltafin`);
      this.savedSettings = header?.settings;
      return header !== undefined;
    }
    const entry = parsed(tokenFields, text);
    if (entry) this.remember(entry.id, entry.choice, entry.token);
    return entry !== undefined;
  }

  private remember(id: string, choice: number, token: GeneratedToken): void {
    const choices = this.answers.get(id) ?? [];
    this.answers.set(id, choices);
    (choices[choice] ??= []).push(token);
  }

  private rewrite(): void {
    const lines = [...this.answers].flatMap(([id, choices]) =>
      choices.flatMap((tokens = [], choice) => tokens.map((token) => savedJson({ id, choice, token }))),
    );
    const text = Buffer.from(`${[savedJson({ version: VERSION, settings: this.settings }), ...lines].join('\n')}\n`);
    try {
      writeFileAtomic.sync(this.path, text);
    } catch (error) {
      throw new UserError(`cannot write ${this.path}: ${messageOf(error)}`);
    }
    // The old file has been replaced, so a failure to close it loses nothing.
    this.file?.close().catch(() => undefined);
    this.file = new LineFile(this.path, text.length);
    this.rewriteAt = Math.max(MIN_REWRITE_BYTES, 2 * text.length);
  }
}
