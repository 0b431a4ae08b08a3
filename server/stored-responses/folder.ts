// Owns the `responses` folder under --state-dir, which holds one journal file for each stored response.
import { appendFile, readdir, readFile, rm, stat, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import { responseId } from '../apis/responses/ids.js';
import { readJournal, type Journal } from './journal.js';

const OUR_FILE = /^resp_[\da-f]{48}\.jsonl$/;
const NEWLINE = 0x0a;

/** Appends lines in order and never rejects. After a failed write it stops, since a later line would follow a gap. */
export class JournalFile {
  private unwritten = '';
  private writing = Promise.resolve();
  private isClosed = false;

  constructor(
    private readonly path: string,
    private readonly onWarning: (message: string) => void,
  ) {}

  append(line: string): void {
    if (this.isClosed) return;
    if (this.unwritten === '') this.writing = this.writing.then(() => this.write());
    this.unwritten += line;
  }

  flush(): Promise<void> {
    return this.writing;
  }

  remove(): Promise<void> {
    this.isClosed = true;
    return (this.writing = this.writing
      .then(() => rm(this.path, { force: true }))
      .catch((error: unknown) => this.onWarning(`cannot delete a stored response: ${messageOf(error)}`)));
  }

  private async write(): Promise<void> {
    const text = this.unwritten;
    this.unwritten = '';
    if (this.isClosed) return;
    try {
      // It holds the conversation, so only its owner may read it.
      await appendFile(this.path, text, { mode: 0o600 });
    } catch (error) {
      this.isClosed = true;
      this.onWarning(`cannot save a response, so it will not survive a restart: ${messageOf(error)}`);
    }
  }
}

export interface SavedJournal {
  readonly journal: Journal;
  readonly bytes: number;
}

export class ResponseFolder {
  private readonly path: string;

  constructor(
    stateDir: string,
    private readonly onWarning: (message: string) => void,
  ) {
    this.path = join(stateDir, 'responses');
  }

  fileOf(answerId: string): JournalFile {
    return new JournalFile(join(this.path, `${responseId(answerId)}.jsonl`), this.onWarning);
  }

  /** Creates the folder, and reads its journals in the order in which they were last written. */
  async open(): Promise<SavedJournal[]> {
    const found: (SavedJournal & { writtenAt: number })[] = [];
    try {
      mkdirWithParents(this.path, 0o700);
      for (const name of (await readdir(this.path)).filter((each) => OUR_FILE.test(each))) {
        const { mtimeMs } = await stat(join(this.path, name));
        const saved = await this.load(name);
        if (saved) found.push({ ...saved, writtenAt: mtimeMs });
      }
    } catch (error) {
      throw new UserError(`cannot use the folder of stored responses ${this.path}: ${messageOf(error)}`);
    }
    return found.sort((a, b) => a.writtenAt - b.writtenAt);
  }

  /** A file that cannot be read is left as it is, since its text may still be worth an hour to its owner. */
  private async load(name: string): Promise<SavedJournal | undefined> {
    const path = join(this.path, name);
    const content = await readFile(path);
    const bytes = content.lastIndexOf(NEWLINE) + 1;
    let journal: Journal | undefined;
    let fault = 'needs a later deltafin';
    try {
      journal = readJournal(content.toString('utf8', 0, bytes));
    } catch {
      fault = 'is damaged';
    }
    if (!journal) {
      this.onWarning(`the stored response ${path} ${fault}, and is ignored`);
      return undefined;
    }
    if (name !== `${responseId(journal.head.id)}.jsonl`) return undefined;
    // A line that a crash tore must go before more are appended.
    if (bytes < content.length) await truncate(path, bytes);
    return { journal, bytes };
  }
}
