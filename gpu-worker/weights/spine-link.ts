// The GPU worker's end of the port on which it asks the coordinator to read streamed matrices from the drives.
import { receiveMessageOnPort, type MessagePort } from 'node:worker_threads';
import type { Priority } from '../../drive-workers/dispatch/dispatcher.js';
import type { TensorLocation } from '../../model/types.js';

/** `name` is the matrix's name in the spine. */
export type NamedMatrix = TensorLocation & { readonly name: string };

/** The worker numbers both its shared buffers and its reads. */
export type SpineRequest =
  | { readonly kind: 'share'; readonly buffer: number; readonly memory: Uint8Array }
  | { readonly kind: 'unshare'; readonly buffer: number }
  | ({ readonly kind: 'read'; readonly read: number } & ReadOrder)
  | { readonly kind: 'promote'; readonly read: number };

export interface ReadOrder {
  readonly name: string;
  readonly buffer: number;
  readonly offset: number;
  readonly priority: Priority;
}

export interface ReadFault {
  readonly message: string;
  /** A read that is blocked in the kernel may still write to the buffer, so the buffer must never be used again. */
  readonly isBufferLost: boolean;
}

export interface SpineReply {
  readonly read: number;
  readonly fault?: ReadFault;
}

export interface MatrixRead {
  /** Resolves to undefined once the matrix is there. It rejects only when the engine is closing. */
  readonly ended: Promise<ReadFault | undefined>;
  /** Turns a prefetch into a demand read. */
  promote(): void;
}

export class SpineLink {
  private readonly pending = new Map<number, { resolve(fault?: ReadFault): void; reject(error: Error): void }>();
  private nextId = 0;
  private closed: Error | undefined;

  constructor(private readonly port: MessagePort) {
    port.on('message', (reply: SpineReply) => this.receive(reply));
    port.on('close', () => {
      this.closed = new Error('the drives are closed');
      for (const read of this.pending.values()) read.reject(this.closed);
    });
  }

  share(memory: Uint8Array): number {
    const buffer = this.nextId++;
    this.send({ kind: 'share', buffer, memory });
    return buffer;
  }

  unshare(buffer: number): void {
    this.send({ kind: 'unshare', buffer });
  }

  read(order: ReadOrder): MatrixRead {
    const read = this.nextId++;
    this.send({ kind: 'read', read, ...order });
    return {
      ended: new Promise((resolve, reject) =>
        this.closed ? reject(this.closed) : this.pending.set(read, { resolve, reject }),
      ),
      promote: () => {
        if (this.pending.has(read)) this.send({ kind: 'promote', read });
      },
    };
  }

  /** Takes the replies that have come. During a pass this thread's event loop seldom gets a turn to deliver them. */
  poll(): void {
    for (let received; this.pending.size > 0 && (received = receiveMessageOnPort(this.port));) {
      this.receive(received.message as SpineReply);
    }
  }

  private send(request: SpineRequest): void {
    this.port.postMessage(request);
  }

  private receive({ read, fault }: SpineReply): void {
    this.pending.get(read)?.resolve(fault);
    this.pending.delete(read);
  }
}
