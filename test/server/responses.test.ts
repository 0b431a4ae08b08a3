// The Responses API through the official client: items, tools, stored and background responses, and restarts.
import { appendFileSync, cpSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import OpenAI from 'openai';
import { packageRoot } from '../../support/package-root.js';
import { scratchFolder } from '../helpers/product.js';
import { collect, NO_MEMO, until } from '../helpers/server.js';
import { call, eventsOf, readUntil, startScripted, turn } from './scripted-server.js';

const STORY = 'Once upon a time there was a whale that lived near the desert.';
const BACKGROUND = { input: 'Story', background: true, reasoning: { effort: 'none' } };
const isDelta = ({ type }) => type === 'response.output_text.delta';
const withoutKeepAlives = (events) => events.filter(({ type }) => type !== 'keepalive');

async function start(flags = [], info = {}) {
  const server = await startScripted([...NO_MEMO, ...flags], info);
  server.engine.script = turn(STORY);
  const { responses } = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0 });
  const replay = async (id, after) =>
    withoutKeepAlives(await collect(responses.retrieve(id, { stream: true, starting_after: after })));
  return { ...server, responses, replay };
}

let server, engine, responses;
beforeAll(async () => {
  server = await start(['--keep-alive', '0.02', '--queue', '1'], { parallel: 1 });
  ({ engine, responses } = server);
});
beforeEach(() => void (engine.script = turn(STORY)));

test('a stream’s events are in order, and add up to the unstreamed response', async () => {
  engine.script = turn('Hi', [call('f', { a: 'b' })], 'Hm');
  const request = { input: 'Go', instructions: 'Be brief.', metadata: { a: 'b' } };
  const stream = responses.stream(request);
  const events = withoutKeepAlives(await collect(stream));
  expect(events.map(({ sequence_number }) => sequence_number)).toEqual(events.map((_, index) => index));
  const types = events.map(({ type }) => type.replace('response.', ''));
  const textItem = (kind) =>
    `output_item.added content_part.added ${kind}.delta ${kind}.done content_part.done output_item.done`;
  expect(types.filter((type, at) => type !== types[at - 1]).join(' ')).toBe(
    `created in_progress ${textItem('reasoning_text')} ${textItem('output_text')} output_item.added ` +
      'function_call_arguments.delta function_call_arguments.done output_item.done completed',
  );
  const expected = {
    status: 'completed',
    instructions: 'Be brief.',
    metadata: { a: 'b' },
    output: [
      { type: 'reasoning', content: [{ type: 'reasoning_text', text: 'Hm' }] },
      { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'Hi' }] },
      { type: 'function_call', name: 'f', arguments: '{"a":"b"}' },
    ],
    usage: { input_tokens: engine.last.promptIds.length },
  };
  expect(await stream.finalResponse()).toMatchObject(expected);
  expect(await responses.create(request)).toMatchObject({
    ...expected,
    id: expect.stringMatching(/^resp_[\da-f]{48}$/),
  });
  expect((await responses.inputTokens.count(request)).input_tokens).toBe(expected.usage.input_tokens);
});

test('an answer at the token limit is incomplete, and a partial item continues it', async () => {
  const cut = await responses.create({ input: 'Story', reasoning: { effort: 'none' }, max_output_tokens: 4 });
  expect(cut).toMatchObject({ status: 'incomplete', incomplete_details: { reason: 'max_output_tokens' } });
  await responses.create({
    input: [
      { role: 'user', content: 'Story' },
      { ...cut.output[0], partial: true },
    ],
  });
  expect(engine.prompt.endsWith(`<message role="assistant"><response>${cut.output_text}`)).toBe(true);
});

test('namespaced and custom tools make the round trip, and hosted ones are left out', async () => {
  const grammar = { type: 'grammar', syntax: 'lark', definition: 'start: "x"' };
  const tools = [
    { type: 'web_search' },
    { type: 'custom', name: 'patch', format: grammar },
    { type: 'namespace', name: 'crm', description: 'Customers.', tools: [{ type: 'function', name: 'find' }] },
  ];
  const calls = [call('crm__find', { name: 'Ann' }), call('patch', { input: '+ "a"\n' })];
  engine.script = turn('', calls);
  const first = await responses.create({ input: 'Go', tools, tool_choice: { type: 'function', name: 'find' } });
  expect(engine.prompt).toMatch(/start: \\"x\\"[^]*Customers\.[^]*crm__find/);
  expect(engine.prompt).not.toContain('web_search');
  const [, found, patched] = first.output;
  expect(found).toMatchObject({ type: 'function_call', namespace: 'crm', name: 'find', arguments: '{"name":"Ann"}' });
  expect(patched).toMatchObject({ type: 'custom_tool_call', name: 'patch', input: '+ "a"\n' });

  const input = [
    { type: 'custom_tool_call_output', call_id: patched.call_id, output: 'done' },
    { type: 'function_call_output', call_id: found.call_id, output: [{ type: 'input_text', text: 'id 7' }] },
  ];
  await responses.create({ previous_response_id: first.id, input, tools });
  expect(engine.prompt.replace(/ index="\d"/g, '')).toContain(
    `<tools>${calls.join('')}</tools></message><message role="tool" tool="crm__find">id 7</message><message role="tool" tool="patch">done`,
  );
});

test('a history gives one prompt, whether it is sent whole, by reference, sealed or by its response', async () => {
  const [question, next] = ['Story '.repeat(3000), 'More'].map((content) => ({ role: 'user', content }));
  const own = await start([], { context: 100_000 });
  const first = await own.responses.create({ input: [question], include: ['reasoning.encrypted_content'] });
  const [thought, answer] = first.output;
  const [listed] = (await own.responses.inputItems.list(first.id)).data;
  expect(listed).toMatchObject({ type: 'message', content: [{ type: 'input_text', text: question.content }] });
  const prompts = [];
  for (const request of [
    { input: [question, { ...thought, encrypted_content: null }, answer, next] },
    { input: [...[listed, thought, answer].map(({ id }) => ({ type: 'item_reference', id })), next] },
    { input: [question, { ...thought, content: undefined }, answer, next], store: false },
    { input: 'More', previous_response_id: first.id },
  ]) {
    await own.responses.create(request);
    prompts.push(own.engine.prompt);
  }
  expect(prompts[0]).toContain(`<think>Hm.</think><response>${STORY}</response>`);
  expect(new Set(prompts).size).toBe(1);
});

test.each([
  ['input', { input: [] }],
  ['input[0].content[0].type', { input: [{ role: 'user', content: [{ type: 'input_file', file_data: 'data:,' }] }] }],
  ['input[0].id', { input: [{ type: 'item_reference', id: 'msg_1' }] }],
  ['input[0].call_id', { input: [{ type: 'function_call_output', call_id: 'c', output: '' }] }],
  ['previous_response_id', { previous_response_id: 'resp_1' }],
  ['store', { background: true, store: false }],
  ['conversation', { conversation: 'conv_1' }],
  ['reasoning.effort', { reasoning: { effort: 'huge' } }],
  ['tool_choice.type', { tool_choice: { type: 'web_search' } }],
  ['text.format.schema', { text: { format: { type: 'json_schema', schema: 5 } } }],
  [
    'tools[1].parameters',
    {
      tools: [
        { type: 'web_search' },
        { type: 'function', name: 'f', strict: true, parameters: { properties: { a: { uniqueItems: true } } } },
      ],
    },
  ],
])('a 400 names %s', async (param, fields) => {
  await expect(responses.create({ input: 'Hi', ...fields })).rejects.toMatchObject({ status: 400, param });
});

test('a response is not kept with store: false, nor after it is deleted', async () => {
  const [unstored, deleted] = [
    await responses.create({ input: 'a', store: false }),
    await responses.create({ input: 'a' }),
  ];
  await responses.delete(deleted.id);
  for (const { id } of [unstored, deleted]) await expect(responses.retrieve(id)).rejects.toMatchObject({ status: 404 });
});

describe('a background response', () => {
  test('outlives its connection, and streams again from any event', async () => {
    const leaving = new AbortController();
    void engine.hold(5);
    const stream = eventsOf(server.post('/v1/responses', { ...BACKGROUND, stream: true }, { signal: leaving.signal }));
    const seen = await readUntil(
      stream,
      (event, read) => event.type === 'keepalive' && read.filter(isDelta).length === 5,
    );
    leaving.abort();
    const { id } = seen[0].response;
    const sofar = seen.filter(isDelta).map(({ delta }) => delta);
    expect(await responses.retrieve(id)).toMatchObject({ status: 'in_progress', output_text: sofar.join('') });

    const resumed = await responses.retrieve(id, { stream: true, starting_after: seen.at(-1).sequence_number });
    engine.release();
    const all = withoutKeepAlives([...seen, ...(await collect(resumed))]);
    expect(all.at(-1).response).toMatchObject({ status: 'completed', output: [{ content: [{ text: STORY }] }] });
    expect(await server.replay(id)).toEqual(all);
    for (const after of all.keys()) expect(await server.replay(id, after)).toEqual(all.slice(after + 1));
  });

  test('waits in the queue, and can be cancelled there or while it runs', async () => {
    const held = engine.hold(5);
    const running = await responses.create(BACKGROUND);
    await held;
    const queued = await responses.create(BACKGROUND);
    expect(queued.status).toBe('queued');
    await expect(responses.create(BACKGROUND)).rejects.toMatchObject({ status: 429 });
    await expect(responses.create({ input: 'a', previous_response_id: running.id })).rejects.toMatchObject({
      status: 400,
    });
    expect(await responses.cancel(queued.id)).toMatchObject({ status: 'cancelled', output: [] });

    const reading = server.replay(running.id);
    const cancelled = await responses.cancel(running.id);
    expect(cancelled).toMatchObject({ status: 'cancelled', output: [{ status: 'incomplete' }] });
    expect((await reading).at(-1)).toMatchObject({ type: 'response.incomplete', response: cancelled });
    expect(await responses.cancel(running.id)).toEqual(cancelled);
    engine.release();
  });

  test('keeps its failure', async () => {
    const held = engine.hold(2);
    const { id } = await responses.create(BACKGROUND);
    await held;
    engine.release(new Error('the drive is gone'));
    const response = { status: 'failed', error: { code: 'server_error', message: 'the drive is gone' } };
    expect((await server.replay(id)).at(-1)).toMatchObject({ type: 'response.failed', response });
  });
});

test('a foreground response stops when its client leaves', async () => {
  const held = engine.hold(2);
  const stream = await responses.create({ input: 'Story', stream: true });
  await held;
  const [{ response }] = await readUntil(stream[Symbol.asyncIterator](), () => true);
  stream.controller.abort();
  await until(async () => (await responses.retrieve(response.id)).status === 'cancelled');
  engine.release();
});

describe('with --state-dir', () => {
  const filesIn = (folder) => readdirSync(join(folder, 'responses')).map((name) => join(folder, 'responses', name));

  test('responses survive a restart, and a background answer goes on with the same events', async () => {
    const flags = ['--state-dir', scratchFolder()];
    const before = await start(flags);
    const finished = await before.responses.create({ input: 'Hi' });
    void before.engine.hold(5);
    const stream = eventsOf(before.post('/v1/responses', { ...BACKGROUND, temperature: 1, stream: true }));
    const seen = await readUntil(stream, (_, read) => read.filter(isDelta).length === 5);
    await before.stop();
    await expect(collect(stream)).rejects.toThrow(/terminated/);
    const { id } = seen[0].response;
    for (const path of filesIn(flags[1])) expect(statSync(path).mode & 0o077).toBe(0);
    appendFileSync(join(flags[1], 'responses', `${id}.jsonl`), '{"token":{"id":');

    const after = await start(flags);
    const all = await after.replay(id);
    expect(all.slice(0, seen.length)).toEqual(seen);
    expect(after.engine.last).toMatchObject({ seed: before.engine.last.seed, writtenIds: { length: 5 } });
    expect(await after.responses.retrieve(finished.id)).toEqual(finished);
    await after.stop();

    const last = await start(flags);
    expect([await last.replay(id), last.engine.requests, last.warnings]).toEqual([all, [], []]);
  });

  test('the oldest finished responses go when either bound is passed', async () => {
    const folder = scratchFolder();
    const bounded = await start(['--state-dir', folder, '--stored-responses', '2', '--stored-response-bytes', '20000']);
    const ids = [];
    const kept = async () =>
      (await Promise.allSettled(ids.map((id) => bounded.responses.retrieve(id)))).map(({ value }) => !!value);
    for (const input of ['a', 'b', 'c']) ids.push((await bounded.responses.create({ input })).id);
    expect(await kept()).toEqual([false, true, true]);
    ids.push((await bounded.responses.create({ input: 'd', metadata: { pad: 'x'.repeat(30_000) } })).id);
    expect(await kept()).toEqual([false, false, false, true]);
    await bounded.stop();
    expect(filesIn(folder)).toEqual([expect.stringContaining(ids[3])]);
  });

  function copyOfVersion1() {
    const folder = scratchFolder();
    cpSync(join(packageRoot, 'test/fixtures/stored-responses-v1'), join(folder, 'responses'), { recursive: true });
    const [finished, unfinished] = filesIn(folder).map((path) => /resp_\w+/.exec(path)[0]);
    return { folder, finished, unfinished };
  }

  test('version 1 files open whole', async () => {
    const { folder, finished, unfinished } = copyOfVersion1();
    const own = await start(['--state-dir', folder]);
    expect((await own.replay(unfinished)).at(-1).response.output[0].content[0].text).toBe(STORY);
    expect((await own.responses.retrieve(finished)).output).toMatchObject([
      { content: [{ text: 'Hm.' }] },
      { content: [{ text: 'Hi' }] },
      { type: 'custom_tool_call', name: 'patch', input: 'x' },
    ]);
    await own.responses.create({ previous_response_id: finished, input: 'More' });
    expect(own.engine.prompt).toMatch(/user">Go<[^]*<think>Hm\.<[^]*More/);
  });

  test('a damaged or later file is left alone, and another model does not continue an answer', async () => {
    const { folder, finished, unfinished } = copyOfVersion1();
    const [path] = filesIn(folder);
    const text = readFileSync(path, 'utf8');
    writeFileSync(path, text.replace('"reasoning":""', '"reasoning":0'));
    writeFileSync(join(folder, 'responses', `resp_${'f'.repeat(48)}.jsonl`), '{"version":2}\n');
    const own = await start(['--state-dir', folder], { identity: 'other' });
    expect(own.warnings).toEqual([expect.stringMatching(/damaged/), expect.stringMatching(/later deltafin/)]);
    await expect(own.responses.retrieve(finished)).rejects.toMatchObject({ status: 404 });
    expect((await own.replay(unfinished)).at(-1).response.error.message).toMatch(/another model/);
    expect(filesIn(folder)).toHaveLength(3);
  });
});
