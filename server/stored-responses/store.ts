// Keeps the stored responses within their bounds, runs their answers, and resumes the ones that a restart interrupted.
import { randomInt } from 'node:crypto';
import type { Tokenizer } from '../../model/tokenizer.js';
import { sum } from '../../support/units.js';
import type { Answerer, Question } from '../answers/answerer.js';
import type { AnswerHead } from '../apis/api.js';
import { placeOfItem } from '../apis/responses/ids.js';
import type { ResponsesWire } from '../apis/responses/parse.js';
import type { Work } from '../preparation/prepared-request.js';
import type { ResponseFolder } from './folder.js';
import { StoredResponse } from './stored-response.js';

export interface StoreParts {
  readonly answerer: Answerer;
  readonly tokenizer: Tokenizer;
  /** Names the weights in use. An answer that others began is not continued. */
  readonly weights: string;
  readonly maxResponses: number;
  readonly maxBytes: number;
  readonly folder?: ResponseFolder;
}

/** With a fixed seed, a restart writes again exactly the tokens that a crash kept from the journal. */
function seeded(work: Work): Work {
  return { ...work, generation: { ...work.generation, seed: work.generation.seed ?? randomInt(2 ** 47) } };
}

export class ResponseStore {
  /** Finished responses are in the order in which they finished. */
  private readonly responses = new Map<string, StoredResponse>();
  private readonly removals = new Set<Promise<void>>();

  constructor(private readonly parts: StoreParts) {}

  /** Loads the folder's responses. It runs no answer yet. */
  async load(): Promise<void> {
    const { folder, tokenizer } = this.parts;
    if (!folder) return;
    for (const { journal, bytes } of await folder.open()) {
      const response = new StoredResponse(journal, tokenizer, folder.fileOf(journal.head.id), bytes);
      this.responses.set(response.id, response);
    }
    this.evict();
  }

  /** Goes on with each loaded answer that had not ended, or records why it cannot. */
  resumeAll(): void {
    for (const response of [...this.responses.values()].filter(({ isOver }) => !isOver)) {
      const { resumption, steps } = response.journal;
      const failure = (message: string): void => response.fail({ status: 500, message });
      if (!resumption) failure('The server stopped before this answer was finished.');
      else if (resumption.weights !== this.parts.weights) failure('The server was restarted with another model.');
      else {
        const resumeFrom = [steps.map(({ token }) => token)];
        const question = { work: resumption.work, arrivedAt: performance.now(), signal: response.signal, resumeFrom };
        this.whenOver(response, response.run(this.parts.answerer.admit(question)));
      }
    }
  }

  /** Starts an answer, or throws a 429. It is kept only if its request asks for that. */
  start(head: AnswerHead<ResponsesWire>, { work: given, arrivedAt }: Omit<Question, 'signal'>): StoredResponse {
    const { answerer, tokenizer, weights, folder } = this.parts;
    const { store, background } = head.wire.settings;
    const work = background ? seeded(given) : given;
    const stop = new AbortController();
    const answering = answerer.admit({ work, arrivedAt, signal: stop.signal });
    const journal = { head, resumption: background && folder ? { weights, work } : undefined, steps: [] };
    const response = new StoredResponse(journal, tokenizer, store ? folder?.fileOf(head.id) : undefined);
    response.signal.addEventListener('abort', () => stop.abort());
    if (store) this.responses.set(response.id, response);
    this.whenOver(response, response.run(answering));
    return response;
  }

  get(id: string): StoredResponse | undefined {
    return this.responses.get(id);
  }

  async delete(response: StoredResponse): Promise<void> {
    await Promise.all([this.forget(response), response.cancel()]);
  }

  /** A finished response's input and output items, as the text of one JSON array. */
  itemsOf(id: string): string | undefined {
    const response = this.get(id);
    if (!response?.isOver) return undefined;
    const output = response.snapshot().output.map((item) => JSON.stringify(item));
    return `[${[...response.journal.head.wire.input, ...output].join(',')}]`;
  }

  /** One item, as JSON text. */
  item(id: string): string | undefined {
    const place = placeOfItem(id);
    const response = place && this.get(place.responseId);
    if (!response) return undefined;
    if (place.isInput) return response.journal.head.wire.input.at(place.index);
    const item = response.snapshot().output.at(place.index);
    return item && JSON.stringify(item);
  }

  /** Stops the answers that the next process can resume. */
  async suspendResumable(): Promise<void> {
    const resumable = [...this.responses.values()].filter(({ journal, isOver }) => journal.resumption && !isOver);
    await Promise.all(resumable.map((response) => response.suspend()));
  }

  /** Stops every answer, and finishes writing. */
  async close(): Promise<void> {
    await this.suspendResumable();
    await Promise.all([...this.responses.values()].map((response) => response.cancel().then(() => response.settled())));
    await Promise.all(this.removals);
  }

  private whenOver(response: StoredResponse, running: Promise<void>): void {
    void running.then(() => {
      if (this.responses.delete(response.id)) this.responses.set(response.id, response);
      this.evict();
    });
  }

  /** Running responses stay, and so does the latest finished one, however large, since nobody may have read it yet. */
  private evict(): void {
    const { maxResponses, maxBytes } = this.parts;
    const all = [...this.responses.values()];
    let bytes = sum(all.map((response) => response.bytes));
    for (const response of all.filter(({ isOver }) => isOver).slice(0, -1)) {
      if (this.responses.size <= maxResponses && bytes <= maxBytes) return;
      bytes -= response.bytes;
      void this.forget(response);
    }
  }

  private forget({ id, file }: StoredResponse): Promise<void> {
    this.responses.delete(id);
    const removal = Promise.resolve(file?.remove()).then(() => void this.removals.delete(removal));
    this.removals.add(removal);
    return removal;
  }
}
