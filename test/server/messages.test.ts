// The Messages API through Anthropic's official client.
import Anthropic from '@anthropic-ai/sdk';
import { beforeAll, beforeEach, expect, test } from '@jest/globals';
import { collect, MODEL, NO_MEMO, user } from '../helpers/server.js';
import { call, eventsOf, readUntil, startScripted, turn } from './scripted-server.js';

const BASE = { model: MODEL, max_tokens: 200, messages: [user('Hi')] };
const THINKING = { type: 'enabled', budget_tokens: 1024 };
const KEYED = { headers: { 'x-api-key': 'k' } };
const tool = (name, fields) => ({ name, input_schema: { type: 'object' }, ...fields });

let server, engine, client;
const clientWith = (apiKey) => new Anthropic({ baseURL: server.url, apiKey, authToken: null, maxRetries: 0 });
beforeAll(async () => {
  server = await startScripted([...NO_MEMO, '--api-key', 'k', '--keep-alive', '0.02']);
  engine = server.engine;
  client = clientWith('k');
});
beforeEach(() => void (engine.script = turn('Hello.')));

const create = (fields) => client.messages.create({ ...BASE, ...fields });

test('a stream adds up to the unstreamed message, and count_tokens to its input', async () => {
  engine.script = turn('Looking.', [call('read', { path: 'a' })]);
  const request = {
    model: MODEL,
    messages: BASE.messages,
    system: 'Be brief.',
    thinking: THINKING,
    tools: [tool('read')],
  };
  const expected = {
    role: 'assistant',
    stop_reason: 'tool_use',
    content: [
      { type: 'thinking', thinking: 'Hm.', signature: expect.stringMatching(/^[\w+/=]+$/) },
      { type: 'text', text: 'Looking.' },
      { type: 'tool_use', id: expect.stringMatching(/^toolu_/), name: 'read', input: { path: 'a' } },
    ],
    usage: { ...(await client.messages.countTokens(request)), cache_read_input_tokens: 0 },
  };
  expect(await create(request)).toMatchObject(expected);
  expect(await client.messages.stream({ ...BASE, ...request }).finalMessage()).toMatchObject(expected);
  expect(engine.last).toMatchObject({ thinkingBudget: 1024, promptIds: { length: expected.usage.input_tokens } });
});

test('with no thinking asked for, the first block is the text', async () => {
  expect(await create()).toMatchObject({ content: [{ type: 'text', text: 'Hello.' }], stop_reason: 'end_turn' });
  expect(await create({ max_tokens: 1 })).toMatchObject({ stop_reason: 'max_tokens', usage: { output_tokens: 1 } });
  expect(await create({ stop_sequences: ['x', 'lo.'] })).toMatchObject({
    content: [{ text: 'Hel' }],
    stop_reason: 'stop_sequence',
    stop_sequence: 'lo.',
  });
});

test('hidden thinking comes back through its signature', async () => {
  engine.script = turn('Hello.', [], ' A secret é😀\n');
  const thinking = { type: 'adaptive', display: 'omitted' };
  const { content } = await client.messages.stream({ ...BASE, thinking }).finalMessage();
  expect(content[0]).toMatchObject({ type: 'thinking', thinking: '' });
  await create({ thinking, messages: [user('Hi'), { role: 'assistant', content }, user('More')] });
  expect(engine.prompt).toContain('<think> A secret é😀\n</think><response>Hello.</response>');
});

test('a client’s per-request header does not reach the prompt', async () => {
  const header = (hash) => `x-anthropic-billing-header: cc_version=2.1; cch=${hash};`;
  const text = (value) => ({ type: 'text', text: value });
  const prompts = [];
  for (const system of ['Be brief.', `${header('a')}\nBe brief.`, [text(header('b')), text('Be brief.')]]) {
    await create({ system });
    prompts.push(engine.last.promptIds);
  }
  expect(prompts).toEqual([prompts[0], prompts[0], prompts[0]]);
});

test('a last assistant message is continued', async () => {
  await create({ messages: [user('Hi'), { role: 'assistant', content: 'Well,' }] });
  expect(engine.prompt).toMatch(/<message role="assistant"><response>Well,$/);
});

test('hosted tools are left out, and a deferred tool is declared once a result refers to it', async () => {
  const tools = [
    { type: 'web_search_20250305', name: 'web_search' },
    tool('find'),
    tool('late', { defer_loading: true }),
  ];
  await create({ tools });
  expect(engine.prompt).not.toMatch(/web_search|late/);
  const result = { type: 'tool_result', tool_use_id: 'a', content: [{ type: 'tool_reference', tool_name: 'late' }] };
  const searched = { type: 'server_tool_use', id: 's', name: 'web_search', input: {} };
  const messages = [
    user('Hi'),
    { role: 'assistant', content: [searched, { type: 'tool_use', id: 'a', name: 'find', input: {} }] },
    user([result, { type: 'text', text: 'Go on' }]),
  ];
  await create({ tools, messages });
  expect(engine.prompt).toMatch(/role="tool" tool="find"[^]*New Tools Available[^]*"late"[^]*user">Go on/);
});

test('a call’s input keeps its digits and order, and broken JSON is wrapped', async () => {
  const written = '{"b":12345678901234567890,"1":2}';
  engine.script = turn(
    '',
    [written, '{"a":'].map((text) => `<call tool="f"><json type="object">${text}</json></call>`),
  );
  const text = await (await server.post('/v1/messages', BASE, KEYED)).text();
  expect(text).toContain(`"input":${written}`);
  expect(JSON.parse(text).content[1].input).toEqual({ INVALID_JSON: '{"a":' });
});

test('a wait has pings, and a failure ends the stream with an error event', async () => {
  void engine.hold(1);
  const events = eventsOf(server.post('/v1/messages', { ...BASE, stream: true }, KEYED));
  await readUntil(events, ({ type }, read) => type === 'ping' && read.some(({ delta }) => delta));
  engine.release(new Error('the drive is gone'));
  expect((await collect(events)).at(-1)).toMatchObject({ type: 'error', error: { type: 'api_error' } });
});

test.each([
  [400, 'invalid_request_error', /^messages\[0\]\.content\[0\]\.type/, { messages: [user([{ type: 'document' }])] }],
  [400, 'invalid_request_error', /^prompt is too long.*--context/, { system: 'word '.repeat(9000) }],
  [400, 'invalid_request_error', /^tool_choice/, { tool_choice: { type: 'any' } }],
  [404, 'not_found_error', /--model-name/, { model: 'claude-haiku' }],
])('a %d is an %s in Anthropic’s shape (%#)', async (status, type, message, fields) => {
  await expect(create(fields)).rejects.toMatchObject({
    status,
    error: { type: 'error', error: { type, message: expect.stringMatching(message) } },
  });
});

test('the model list and a wrong key are in Anthropic’s shape too, and counting goes past the context', async () => {
  expect((await client.models.list()).data).toMatchObject([{ id: MODEL, type: 'model', max_input_tokens: 8192 }]);
  await expect(clientWith('wrong').models.list()).rejects.toMatchObject({
    status: 401,
    error: { error: { type: 'authentication_error' } },
  });
  const { input_tokens } = await client.messages.countTokens({ model: MODEL, messages: [user('word '.repeat(9000))] });
  expect(input_tokens).toBeGreaterThan(9000);
});
