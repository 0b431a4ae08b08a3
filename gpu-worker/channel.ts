// Calls from the coordinator to the GPU worker. They run strictly in order, so a caller may queue several.
// Arguments and results are cloned, so a view takes all of its buffer along, unless that is shared memory.
import { receiveMessageOnPort, type MessagePort } from 'node:worker_threads';
import { messageOf, UserError } from '../support/errors.js';

export type Remote<Service> = {
  readonly [Name in keyof Service]: Service[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

type Call = { service: string; method: string; args: unknown[] };
type Reply = { result: unknown } | { error: string; isUserError: boolean } | { notice: unknown };

/** Tells the coordinator something while a call is still running. */
export function postNotice(port: MessagePort, notice: unknown): void {
  port.postMessage([{ notice }]);
}

/**
 * Latency trick: while more calls are queued, a reply that carries no value is held back and sent with the next one
 * that does. Each message costs the GPU worker tens of microseconds to wake the coordinator, and one such reply would
 * fall between a layer's last expert and the next layer's attention, when every drive is idle.
 */
class HeldReplies {
  private readonly replies: Reply[] = [];

  constructor(private readonly port: MessagePort) {}

  add(reply: Reply): void {
    this.replies.push(reply);
    if (!('result' in reply) || reply.result !== undefined) this.flush();
  }

  flush(): void {
    if (this.replies.length > 0) this.port.postMessage(this.replies.splice(0));
  }
}

/** Answers calls. Resolves once the other side has closed the port and the last call has ended. */
export async function serve(port: MessagePort, findService: (name: string) => object): Promise<void> {
  async function answer({ service, method, args }: Call): Promise<Reply> {
    try {
      const target = findService(service) as Record<string, (...args: unknown[]) => unknown>;
      return { result: await target[method](...args) };
    } catch (error) {
      if (process.env.DELTAFIN_DEBUG) console.error(error);
      return { error: messageOf(error), isUserError: error instanceof UserError };
    }
  }

  const calls: Call[] = [];
  const nextCall = (): Call | undefined => calls.shift() ?? (receiveMessageOnPort(port)?.message as Call | undefined);
  let running: Promise<void> | undefined;
  async function answerAll(): Promise<void> {
    const replies = new HeldReplies(port);
    for (let call = nextCall(); call; call = nextCall()) replies.add(await answer(call));
    replies.flush();
    running = undefined;
  }

  port.on('message', (call: Call) => {
    calls.push(call);
    running ??= answerAll();
  });
  await new Promise((resolve) => port.once('close', resolve));
  await running;
}

export class Caller {
  private readonly waiting: { resolve: (result: unknown) => void; reject: (error: Error) => void }[] = [];
  private failure: Error | undefined;

  constructor(
    private readonly port: MessagePort,
    onNotice: (notice: unknown) => void,
  ) {
    port.on('message', (replies: Reply[]) => {
      for (const reply of replies) {
        if ('notice' in reply) onNotice(reply.notice);
        else if ('result' in reply) this.waiting.shift()?.resolve(reply.result);
        else this.waiting.shift()?.reject(new (reply.isUserError ? UserError : Error)(reply.error));
      }
    });
  }

  remote<Service>(service: string): Remote<Service> {
    // Without the exception for `then`, awaiting the proxy would call it.
    const get = (_: object, method: string): unknown =>
      method === 'then' ? undefined : (...args: unknown[]) => this.call(service, method, args);
    return new Proxy({}, { get }) as Remote<Service>;
  }

  /** Rejects every waiting and later call. */
  close(reason: Error): void {
    this.failure ??= reason;
    for (const { reject } of this.waiting.splice(0)) reject(this.failure);
    this.port.close();
  }

  private call(service: string, method: string, args: unknown[]): Promise<unknown> {
    const result = new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      this.port.postMessage({ service, method, args });
      this.waiting.push({ resolve, reject });
    });
    // Calls queued behind a failed one fail too, and by then nobody awaits them.
    result.catch(() => undefined);
    return result;
  }
}
