// Lets a preparation thread ask the main thread for what the server remembers, through a message port.
import { once } from 'node:events';
import { MessageChannel, type MessagePort } from 'node:worker_threads';

/**
 * A `response` is the list of a stored response's input and output items, and an `item` is one of them. A `turn` is an
 * answer that --restore-reasoning remembers.
 */
export type MemoryKind = 'response' | 'item' | 'turn';

/** Each kind's look-up. It gives JSON text, or undefined for an unknown key. */
export type Memories = Readonly<Record<MemoryKind, (key: string) => string | undefined>>;

/** Only one call may be pending at a time. */
export type Recall = (kind: MemoryKind, keys: readonly string[]) => Promise<(string | undefined)[]>;

/** What a thread is told when the memories that it asks for are more than it may work on. */
export class TooMuchRecalled extends Error {}

/** Answers for one task, with at most `maxBytes` in all. `port` is for the thread. */
export function serveMemories(memories: Memories, maxBytes: number): { port: MessagePort; close(): void } {
  const { port1, port2 } = new MessageChannel();
  let bytes = 0;
  port1.on('message', ([kind, keys]: Parameters<Recall>) => {
    const found = keys.map((key) => {
      const text = bytes > maxBytes ? undefined : memories[kind](key);
      bytes += text?.length ?? 0;
      return text;
    });
    port1.postMessage(bytes > maxBytes ? null : found);
  });
  return { port: port2, close: () => port1.close() };
}

export const recallThrough =
  (port: MessagePort): Recall =>
  async (kind, keys) => {
    if (keys.length === 0) return [];
    port.postMessage([kind, keys]);
    const [found] = (await once(port, 'message')) as [(string | undefined)[] | null];
    if (!found) throw new TooMuchRecalled();
    return found;
  };
