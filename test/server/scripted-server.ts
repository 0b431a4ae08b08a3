// Starts the real server in this process, with a script in place of the model. A test can then choose every token,
// hold an answer back at any point, and read the prompt that its request became.
import { EventEmitter, once } from 'node:events';
import { afterAll } from '@jest/globals';
import { Command } from 'commander';
import { registerCoordinate } from '../../cli/coordinate/command.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { startServer } from '../../server/server.js';
import { K3_MINI } from '../helpers/product.js';

export const tokenizer = Tokenizer.open(K3_MINI);

/** Scripts and prompts are written with plain tags, such as `<call tool="f">…</call>`, and `<end>` ends a message. */
const TAG = /<(\/?)((?:message|think|response|tools|call|argument|json)\b[^>]*)>/g;
const withMarkers = (text) =>
  text
    .replace(TAG, (_, slash, tag) => `<|${slash ? 'close' : 'open'}|>${tag}<|sep|>`)
    .replace('<end>', '<|end_of_msg|>');
const withTags = (text) =>
  text
    .replace(/<\|(open|close)\|>(.*?)<\|sep\|>/g, (_, kind, tag) => `<${kind === 'close' ? '/' : ''}${tag}>`)
    .replaceAll('<|end_of_msg|>', '');

export const call = (tool, args) =>
  `<call tool="${tool}">${Object.entries(args)
    .map(([key, value]) => `<argument key="${key}" type="string">${value}</argument>`)
    .join('')}</call>`;

/** A whole turn. Its thought is dropped when the prompt has thinking off. */
export const turn = (content, calls = [], reasoning = 'Hm.') =>
  `${reasoning}</think><response>${content}</response>${calls.length > 0 ? `<tools>${calls.join('')}</tools>` : ''}</message><end>`;

export class ScriptedEngine {
  events = new EventEmitter();
  requests = [];
  script = turn('Hello.');
  /** An answer waits for `release` once it has this many tokens. */
  holdAt = Infinity;
  problem;

  constructor(info) {
    const model = { modelRoot: K3_MINI, identity: 'script', isMiniature: false, vocabulary: tokenizer.size };
    this.info = {
      ...model,
      device: 'script',
      devices: [],
      spine: 'bf16',
      context: 8192,
      parallel: 2,
      memoryPlan: [],
      ...info,
    };
  }

  get last() {
    return this.requests.at(-1);
  }

  get prompt() {
    return withTags(tokenizer.decode(this.last.promptIds));
  }

  /** Resolves when an answer reaches `holdAt`. */
  hold(tokens) {
    this.holdAt = tokens;
    return once(this.events, 'held');
  }

  /** With an error, the held answers fail. */
  release(error) {
    this.holdAt = Infinity;
    this.events.emit('released', error);
  }

  generate(request) {
    this.requests.push(request);
    const script = this.prompt.endsWith('<think>') ? this.script : this.script.replace(/^[^]*?<\/think><response>/, '');
    const ids = tokenizer.encode(withMarkers(script), true).slice(0, request.maxNew);
    return Object.assign(this.#tokens(ids, request), { stats: { cachedTokens: 0 } });
  }

  async *#tokens(ids, { writtenIds, signal }) {
    for (let at = writtenIds.length; at < ids.length; at++) {
      if (at >= this.holdAt) {
        const released = once(this.events, 'released', { signal });
        this.events.emit('held');
        const [error] = await released;
        if (error) throw error;
      }
      const ending = tokenizer.stopIds.includes(ids[at]) ? 'stop' : 'length';
      yield { id: ids[at], finish: at === ids.length - 1 ? ending : undefined };
    }
  }

  status() {
    return { drives: [], devices: [], counters: {}, problem: this.problem };
  }

  async close() {}
}

const running = new Set();
afterAll(() => Promise.all([...running].map((server) => server.stop(AbortSignal.abort()))));

export async function startScripted(flags = [], info = {}) {
  const program = new Command();
  registerCoordinate(program);
  program.commands[0].parseOptions(['--port', '0', ...flags]);
  const engine = new ScriptedEngine(info);
  const warnings = [];
  const { url, drain } = await startServer(
    program.commands[0].opts(),
    async () => engine,
    (warning) => warnings.push(warning),
  );
  const post = (path, body, options = {}) =>
    fetch(url + path, { method: 'POST', body: typeof body === 'string' ? body : JSON.stringify(body), ...options });
  const server = {
    url,
    engine,
    warnings,
    post,
    json: async (path, body, options) => (await post(path, body, options)).json(),
    stop: (hurry = new AbortController().signal) => (running.delete(server), drain(hurry)),
  };
  running.add(server);
  return server;
}

/** The data of each server-sent event. An event's name, where it has one, must be its data's type. */
export async function* eventsOf(response) {
  let text = '';
  const decoder = new TextDecoder();
  for await (const bytes of (await response).body) {
    const events = (text + decoder.decode(bytes, { stream: true })).split('\n\n');
    text = events.pop();
    for (const event of events.filter((each) => !/^(:|data: \[DONE\])/.test(each))) {
      const [, name, data] = /^(?:event: (.*)\n)?data: (.*)$/.exec(event);
      if (name !== undefined && name !== JSON.parse(data).type) throw new Error(`a misnamed event: ${event}`);
      yield JSON.parse(data);
    }
  }
}

/** Reads events up to and including the first that satisfies `isLast`, and leaves the stream open. */
export async function readUntil(events, isLast) {
  const read = [];
  while (read.length === 0 || !isLast(read.at(-1), read)) {
    const { value, done } = await events.next();
    if (done) throw new Error(`the stream ended after ${JSON.stringify(read)}`);
    read.push(value);
  }
  return read;
}
