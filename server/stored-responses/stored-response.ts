// Holds one response of the Responses API. It records the answer's steps, and passes them on to any number of readers.
import type { Tokenizer } from '../../model/tokenizer.js';
import type { Answering } from '../answers/answerer.js';
import type { AnswerSink, Step } from '../answers/steps.js';
import type { Refusal } from '../api-error.js';
import { ResponseEvents, type ResponseObject } from '../apis/responses/events.js';
import { responseId } from '../apis/responses/ids.js';
import type { JournalFile } from './folder.js';
import { failureLine, headerLine, stepLine, type Journal } from './journal.js';

export interface Reader extends AnswerSink {
  /** The server is stopping, and the answer will go on after its restart. */
  suspend(): void;
}

export class StoredResponse {
  readonly id: string;
  /** The size of its journal. */
  bytes: number;
  private readonly readers = new Set<Reader>();
  private readonly stop = new AbortController();
  private running = Promise.resolve();
  private isQueued = true;
  private isSuspended = false;
  /** The ending, which is shown only once it is on disk. */
  private ending?: Promise<void>;
  private finished?: ResponseObject;

  /** `savedBytes` is the size of a journal that was read from `file`. */
  constructor(
    readonly journal: Journal,
    private readonly tokenizer: Tokenizer,
    readonly file?: JournalFile,
    savedBytes?: number,
  ) {
    this.id = responseId(journal.head.id);
    this.bytes = savedBytes ?? 0;
    if (savedBytes === undefined) this.record(headerLine(journal));
  }

  get isOver(): boolean {
    return this.journal.failure !== undefined || this.journal.steps.at(-1)?.usage !== undefined;
  }

  /** Aborts when the response is cancelled or suspended. */
  get signal(): AbortSignal {
    return this.stop.signal;
  }

  /** Records an answer, and resolves once it has ended. A resumed answer begins by replaying the recorded steps. */
  run(answering: Answering): Promise<void> {
    let replayed = this.journal.steps.length;
    const answered = answering({
      begin: () => (this.isQueued = false),
      push: (step) => replayed-- > 0 || this.add(step),
      fail: (refusal) => this.isSuspended || this.fail(refusal),
    });
    return (this.running = answered.then(() => this.ending));
  }

  fail(refusal: Refusal): void {
    this.record(failureLine(refusal));
    this.endWith(() => {
      this.journal.failure = refusal;
      for (const reader of this.readers) reader.fail(refusal);
    });
  }

  async cancel(): Promise<void> {
    this.stop.abort();
    await this.running;
  }

  /** Stops the answer without ending its journal. */
  async suspend(): Promise<void> {
    this.isSuspended = true;
    await this.cancel();
    for (const reader of this.readers) reader.suspend();
  }

  /** Resolves once the answer has stopped and its journal is written. */
  async settled(): Promise<void> {
    await this.running;
    await this.file?.flush();
  }

  /** Gives `reader` every step so far, and then each new one. Returns a function that stops this. */
  follow(reader: Reader): () => void {
    for (const step of this.journal.steps) reader.push(step);
    if (this.journal.failure) reader.fail(this.journal.failure);
    if (this.isOver) return () => undefined;
    if (this.isSuspended) reader.suspend();
    this.readers.add(reader);
    return () => this.readers.delete(reader);
  }

  /** The response as it stands. */
  snapshot(): ResponseObject {
    if (this.finished) return this.finished;
    const { head, steps, failure } = this.journal;
    const events = new ResponseEvents(head, this.tokenizer, Infinity);
    for (const step of steps) events.step(step);
    if (failure) events.fail(failure);
    if (this.isOver) return (this.finished = events.response());
    return { ...events.response(), status: this.isQueued ? 'queued' : 'in_progress' };
  }

  private add(step: Step): void {
    const show = (): void => {
      this.journal.steps.push(step);
      for (const reader of this.readers) reader.push(step);
    };
    this.record(stepLine(step));
    if (step.usage) this.endWith(show);
    else show();
  }

  private endWith(show: () => void): void {
    this.ending = Promise.resolve(this.file?.flush()).then(() => {
      show();
      this.readers.clear();
    });
  }

  private record(line: string): void {
    this.bytes += Buffer.byteLength(line);
    this.file?.append(line);
  }
}
