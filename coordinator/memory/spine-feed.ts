// The coordinator's end of the GPU worker's requests for streamed matrices. It passes them to the drives, where they
// take their turn with the experts.
import type { MessagePort } from 'node:worker_threads';
import { BufferLost } from '../../drive-workers/drive-protocol.js';
import type { ExpertSupply, SpineMatrix, SpineRead } from '../../drive-workers/expert-supply.js';
import { tensorNamed } from '../../gpu-worker/models/k3/spine-layout.js';
import type { ReadFault, ReadOrder, SpineReply, SpineRequest } from '../../gpu-worker/weights/spine-link.js';
import { asStreamed, heldForm } from '../../model/spine-packing.js';
import type { Spine } from '../../model/types.js';
import { messageOf } from '../../support/errors.js';

/** Resolves once nothing writes to the read's target any more, or is known never to stop. */
async function faultOf(read: SpineRead): Promise<ReadFault | undefined> {
  const faults: unknown[] = [];
  await read.landed.catch((error: unknown) => faults.push(error));
  await read.release().catch((error: unknown) => faults.push(error));
  if (faults.length === 0) return undefined;
  return { message: messageOf(faults[0]), isBufferLost: faults.some((fault) => fault instanceof BufferLost) };
}

export class SpineFeed {
  private readonly matrices: ReadonlyMap<string, SpineMatrix>;
  /** By the worker's number for a buffer, the supply's. */
  private readonly buffers = new Map<number, number>();
  private readonly reads = new Map<number, SpineRead>();

  constructor(
    private readonly port: MessagePort,
    private readonly supply: ExpertSupply,
    spine: Spine,
  ) {
    this.matrices = new Map(
      [...spine].map(([name, tensor], matrix) => [name, { matrix, name, bytes: heldForm(asStreamed(tensor)).bytes }]),
    );
    port.on('message', (request: SpineRequest) => this.serve(request));
  }

  /** Closing the port fails the reads that the worker is waiting for. */
  close(): Promise<void> {
    this.port.removeAllListeners('message').close();
    return Promise.resolve();
  }

  private serve(request: SpineRequest): void {
    if (request.kind === 'share') this.buffers.set(request.buffer, this.supply.share(request.memory));
    else if (request.kind === 'read') void this.read(request.read, request);
    else if (request.kind === 'promote') this.reads.get(request.read)?.promote();
    else {
      this.supply.unshare(this.memoryOf(request.buffer));
      this.buffers.delete(request.buffer);
    }
  }

  private async read(id: number, { name, buffer, offset, priority }: ReadOrder): Promise<void> {
    const target = { memory: this.memoryOf(buffer), offset };
    const read = this.supply.readSpine(tensorNamed(this.matrices, name), target, priority);
    this.reads.set(id, read);
    const reply: SpineReply = { read: id, fault: await faultOf(read) };
    this.reads.delete(id);
    this.port.postMessage(reply);
  }

  private memoryOf(buffer: number): number {
    const memory = this.buffers.get(buffer);
    if (memory === undefined) throw new Error(`buffer ${buffer} is not shared`);
    return memory;
  }
}
