// Keeps chats and turns in IndexedDB, each as a record of its own, so that two tabs do not overwrite each other's turns.
import { openDB, type IDBPDatabase } from 'idb';
import { notify } from '../notices.js';
import { FORMAT_VERSION, type Chat, type Turn } from './records.js';

export interface Records {
  readonly chats: readonly Chat[];
  readonly turns: readonly Turn[];
}

type Database = IDBPDatabase<{ chats: { key: string; value: Chat }; turns: { key: string; value: Turn } }>;
let database: Database | undefined;

function warn(error: unknown): void {
  const name = error instanceof Error ? error.name : 'an error';
  notify(
    name === 'VersionError'
      ? 'A newer deltafin saved the chats in this browser. They are left as they are, and new ones are not saved.'
      : `The browser cannot save chats (${name}). Export those that you want to keep.`,
  );
}

export async function readRecords(): Promise<Records> {
  try {
    database = await openDB('deltafin', FORMAT_VERSION, {
      upgrade(fresh: Database) {
        fresh.createObjectStore('chats', { keyPath: 'id' });
        fresh.createObjectStore('turns', { keyPath: 'id' });
      },
      blocking: () => database?.close(),
    });
    return { chats: await database.getAll('chats'), turns: await database.getAll('turns') };
  } catch (error) {
    warn(error);
    return { chats: [], turns: [] };
  }
}

export async function writeRecords(records: Records, action: 'put' | 'delete'): Promise<void> {
  if (!database) return;
  try {
    const transaction = database.transaction(['chats', 'turns'], 'readwrite');
    const requests = (['chats', 'turns'] as const).flatMap((name) => {
      const store = transaction.objectStore(name);
      return records[name].map((record) => (action === 'put' ? store.put(record) : store.delete(record.id)));
    });
    // Left to commit by itself, a transaction is lost if the tab closes now.
    transaction.commit();
    await Promise.all([...requests, transaction.done]);
  } catch (error) {
    warn(error);
  }
}
