// Writes one answer to its client, as a stream of events or as one JSON object, with keep-alives on a timer.
import type { ServerResponse } from 'node:http';
import type { AnswerSink } from './answers/steps.js';
import type { Refusal } from './api-error.js';
import type { AnswerEvents, ServerEvent } from './apis/api.js';

export interface ResponderOptions {
  readonly stream: boolean;
  readonly events: AnswerEvents;
  readonly error: (refusal: Refusal) => object;
  readonly keepAliveSeconds: number;
}

/** Sets the headers, and writes `filler` at intervals until the response ends. Refreshing the timer puts that off. */
function keepAlive(
  response: ServerResponse,
  contentType: string,
  filler: () => string,
  seconds: number,
): NodeJS.Timeout {
  response.setHeader('content-type', `${contentType}; charset=utf-8`);
  response.setHeader('cache-control', 'no-store, no-transform');
  response.setHeader('x-accel-buffering', 'no'); // Without this, nginx holds the stream back.
  const timer = setInterval(() => response.writableEnded || response.write(filler()), seconds * 1000);
  if (response.destroyed) clearInterval(timer);
  response.once('close', () => clearInterval(timer));
  return timer;
}

const eventText = ({ name, data }: ServerEvent): string =>
  `${name ? `event: ${name}\n` : ''}data: ${typeof data === 'string' ? data : JSON.stringify(data)}\n\n`;

function streamResponder(response: ServerResponse, { events, keepAliveSeconds }: ResponderOptions): AnswerSink {
  const filler = (): string => `: keep-alive\n\n${eventText(events.keepAlive())}`;
  const timer = keepAlive(response, 'text/event-stream', filler, keepAliveSeconds);
  function send(spelled: readonly ServerEvent[], isLast: boolean): void {
    if (response.destroyed) return;
    const text = spelled.map(eventText).join('');
    if (isLast) return void response.end(text);
    if (text === '') return;
    response.write(text);
    timer.refresh();
  }
  response.flushHeaders();
  send(events.start(), false);
  return {
    push: (step) => send(events.step(step), step.usage !== undefined),
    fail: (refusal) => send(events.fail(refusal), true),
  };
}

/** An unstreamed answer's keep-alives are line breaks, which JSON allows before a value. */
function wholeResponder(response: ServerResponse, { events, error, keepAliveSeconds }: ResponderOptions): AnswerSink {
  keepAlive(response, 'application/json', () => '\n', keepAliveSeconds);
  return {
    push(step) {
      events.step(step);
      if (step.usage) response.end(events.whole());
    },
    fail(refusal) {
      const body = JSON.stringify(error(refusal));
      // A keep-alive has already sent status 200. Only a broken connection keeps this from reading as a success.
      if (response.headersSent) response.write(body, () => response.destroy());
      else response.writeHead(refusal.status).end(body);
    },
  };
}

export function openResponder(response: ServerResponse, options: ResponderOptions): AnswerSink {
  return (options.stream ? streamResponder : wholeResponder)(response, options);
}
