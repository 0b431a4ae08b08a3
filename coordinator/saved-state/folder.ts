// The --state-dir folder: saved states that outlive the process, within a size limit. It touches only its own files.
import { createHash } from 'node:crypto';
import { access, constants, readdir, rename, rm, stat, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, UserError } from '../../support/errors.js';
import { mkdirWithParents } from '../../support/files.js';
import { sum } from '../../support/units.js';
import { readState, readStateHeader, writeStateFile } from './state-file.js';

const OUR_FILE = /^[0-9a-f]{32}\.state(\.part)?$/;
const MAX_FILES = 1024;

export interface StateEntry {
  readonly name: string;
  /** Empty for another model's state, which no prompt may resume from but which counts towards the limit. */
  readonly ids: Uint32Array;
  readonly bytes: number;
  usedAt: number;
}

export interface FolderOptions {
  readonly path: string;
  /** Names the model, the spine format and all else that a state's bits depend on. */
  readonly owner: string;
  readonly maxBytes: number;
  readonly onWarning: (message: string) => void;
}

export class StateFolder {
  private readonly entries = new Map<string, StateEntry>();
  private writes = Promise.resolve();
  private isFailing = false;

  private constructor(private readonly options: FolderOptions) {}

  static async open(options: FolderOptions): Promise<StateFolder> {
    const folder = new StateFolder(options);
    try {
      mkdirWithParents(options.path, 0o700);
      await access(options.path, constants.W_OK);
      for (const name of await readdir(options.path)) if (OUR_FILE.test(name)) await folder.index(name);
      await folder.makeRoom(0);
    } catch (error) {
      throw new UserError(`cannot use the state folder ${options.path}: ${messageOf(error)}`);
    }
    return folder;
  }

  files(): Iterable<StateEntry> {
    return this.entries.values();
  }

  noteUse(ids: Uint32Array): void {
    const entry = this.entries.get(this.nameOf(ids));
    if (!entry) return;
    entry.usedAt = Date.now();
    utimes(this.pathOf(entry.name), new Date(), new Date()).catch(() => undefined);
  }

  /** Never rejects: a state that is not saved costs only time. */
  save(ids: Uint32Array, state: readonly Uint8Array[]): Promise<void> {
    return (this.writes = this.writes.then(() => this.write(ids, state)));
  }

  /** A file that fails is deleted, so it is never tried twice. */
  async load({ name }: StateEntry, state: readonly Uint8Array[]): Promise<boolean> {
    const read = async (): Promise<boolean> => {
      const header = await readStateHeader(this.pathOf(name));
      return typeof header === 'object' && readState(this.pathOf(name), header, state);
    };
    if (await read().catch(() => false)) return true;
    await this.discardDamaged(name);
    return false;
  }

  flush(): Promise<void> {
    return this.writes;
  }

  private async index(name: string): Promise<void> {
    if (name.endsWith('.part')) return this.remove(name);
    const header = await readStateHeader(this.pathOf(name));
    if (header === 'damaged') return this.discardDamaged(name);
    if (header === 'newer') return;
    const { size, mtimeMs } = await stat(this.pathOf(name));
    const ids = header.owner === this.options.owner ? header.ids : new Uint32Array();
    this.entries.set(name, { name, ids, bytes: size, usedAt: mtimeMs });
  }

  private async write(ids: Uint32Array, state: readonly Uint8Array[]): Promise<void> {
    const name = this.nameOf(ids);
    const path = this.pathOf(name);
    // The header's checksums and fields take less than this.
    const bytes = Math.ceil(1.001 * sum(state.map(({ length }) => length))) + ids.byteLength + 1024;
    if (this.entries.has(name) || bytes > this.options.maxBytes) return;
    try {
      await this.makeRoom(bytes);
      await writeStateFile(`${path}.part`, this.options.owner, ids, state);
      await rename(`${path}.part`, path);
      this.entries.set(name, { name, ids, bytes, usedAt: Date.now() });
      this.isFailing = false;
    } catch (error) {
      if (!this.isFailing) this.options.onWarning(`cannot save a state in ${this.options.path}: ${messageOf(error)}`);
      this.isFailing = true;
      await this.remove(`${name}.part`);
    }
  }

  private async makeRoom(bytes: number): Promise<void> {
    const oldestFirst = [...this.entries.values()].sort((a, b) => a.usedAt - b.usedAt);
    let total = bytes + sum(oldestFirst.map((entry) => entry.bytes));
    for (const entry of oldestFirst) {
      if (total <= this.options.maxBytes && this.entries.size < MAX_FILES) return;
      total -= entry.bytes;
      await this.remove(entry.name);
    }
  }

  private discardDamaged(name: string): Promise<void> {
    this.options.onWarning(`the saved state ${this.pathOf(name)} is damaged, and was discarded`);
    return this.remove(name);
  }

  private async remove(name: string): Promise<void> {
    this.entries.delete(name);
    await rm(this.pathOf(name), { force: true }).catch(() => undefined);
  }

  private nameOf(ids: Uint32Array): string {
    return `${createHash('sha256').update(this.options.owner).update(ids).digest('hex').slice(0, 32)}.state`;
  }

  private pathOf(name: string): string {
    return join(this.options.path, name);
  }
}
