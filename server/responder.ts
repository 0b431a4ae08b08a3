// Writes one answer to its client, as a stream of events or as one JSON object, with keep-alives on a timer.
import { randomBytes } from 'node:crypto';
import type { ServerResponse } from 'node:http';
import type { ReplyItem } from '../coordinator/reply.js';
import { errorBody, type Refusal } from './api-error.js';
import type { PreparedRequest } from './preparation/prepared-request.js';
import type { WireFormat } from './apis/openai/wire-format.js';

export interface Responder {
  send(item: ReplyItem): void;
  finish(items: readonly ReplyItem[], cachedTokens: number): void;
  fail(refusal: Refusal): void;
}

export interface ResponderOptions {
  readonly request: PreparedRequest;
  readonly format: WireFormat;
  readonly model: string;
  readonly keepAliveSeconds: number;
}

function usageOf({ prompt }: PreparedRequest, items: readonly ReplyItem[], cachedTokens: number): object {
  return {
    prompt_tokens: prompt.ids.length,
    completion_tokens: items.length,
    total_tokens: prompt.ids.length + items.length,
    prompt_tokens_details: { cached_tokens: cachedTokens },
    completion_tokens_details: { reasoning_tokens: items.findLastIndex((item) => item.reasoning !== '') + 1 },
  };
}

function envelope({ format, model }: ResponderOptions, object: string): object {
  const id = `${format.idPrefix}-${randomBytes(12).toString('hex')}`;
  return { id, object, created: Math.floor(Date.now() / 1000), model };
}

const choices = (choice: object, last?: ReplyItem): object[] => [
  { index: 0, ...choice, finish_reason: last?.finishReason ?? null },
];

/** Sets the headers, and writes `filler` at intervals until the response ends. */
function keepAlive(response: ServerResponse, contentType: string, filler: string, seconds: number): void {
  response.setHeader('content-type', `${contentType}; charset=utf-8`);
  response.setHeader('cache-control', 'no-store, no-transform');
  response.setHeader('x-accel-buffering', 'no'); // Or nginx holds the stream back.
  const timer = setInterval(() => response.writableEnded || response.write(filler), seconds * 1000);
  response.once('close', () => clearInterval(timer));
}

function streamResponder(response: ServerResponse, options: ResponderOptions): Responder {
  const { request, format } = options;
  const head = { ...envelope(options, format.chunkObject), usage: request.includeUsage ? null : undefined };
  const event = (data: object): string => `data: ${JSON.stringify(data)}\n\n`;
  keepAlive(response, 'text/event-stream', ': keep-alive\n\n', options.keepAliveSeconds);
  response.flushHeaders();
  if (format.opening) response.write(event({ ...head, choices: choices(format.opening) }));
  return {
    send(item) {
      const isEmpty = !item.content && !item.reasoning && item.toolCalls.length === 0 && !item.token.logprobs;
      if (isEmpty && !item.finishReason) return;
      response.write(event({ ...head, choices: choices(format.chunk(item), item) }));
    },
    finish(items, cachedTokens) {
      const usage = usageOf(request, items, cachedTokens);
      if (request.includeUsage) response.write(event({ ...head, choices: [], usage }));
      response.end('data: [DONE]\n\n');
    },
    fail: (refusal) => void response.end(event(errorBody(refusal))),
  };
}

/** An unstreamed answer's keep-alives are line breaks, which JSON allows before a value. */
function wholeResponder(response: ServerResponse, options: ResponderOptions): Responder {
  const { request, format } = options;
  const head = envelope(options, format.wholeObject);
  keepAlive(response, 'application/json', '\n', options.keepAliveSeconds);
  return {
    send: () => undefined,
    finish(items, cachedTokens) {
      const usage = usageOf(request, items, cachedTokens);
      response.end(JSON.stringify({ ...head, choices: choices(format.whole(items), items.at(-1)), usage }));
    },
    fail(refusal) {
      const body = JSON.stringify(errorBody(refusal));
      // A keep-alive has already sent status 200. Only a broken connection keeps this from reading as a success.
      if (response.headersSent) response.write(body, () => response.destroy());
      else response.writeHead(refusal.status).end(body);
    },
  };
}

export function openResponder(response: ServerResponse, options: ResponderOptions): Responder {
  return (options.request.stream ? streamResponder : wholeResponder)(response, options);
}
