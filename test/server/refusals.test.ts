// What the server will not do, and how it says so.
import { once } from 'node:events';
import { request } from 'node:http';
import { beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { checkOrigin } from '../../server/access.js';
import { ApiError } from '../../server/api-error.js';
import { parseJsonBody } from '../../server/json-body.js';
import { deltafin } from '../helpers/product.js';
import { rawRequest, startServer, user } from '../helpers/server.js';

const messages = [user('Hi')];
let server;
beforeAll(
  async () => (server = await startServer(['--context', '200', '--max-tokens', '5', '--max-request-bytes', '6000000'])),
);

const postRaw = (body, headers = {}) => rawRequest(`${server.url}/v1/completions`, { method: 'POST', body, headers });
const tool = (fields) => ({ type: 'function', function: { name: 'f', ...fields } });

describe('a 400 names the field, before any model work', () => {
  test.each([
    [
      'messages[0].content[1].type',
      {
        messages: [
          user([
            { type: 'text', text: 'a' },
            { type: 'input_audio', input_audio: { data: '' } },
          ]),
        ],
      },
    ],
    ['n', { n: 129 }],
    ['tools[0].function.strict', { tools: [tool({ strict: 'yes' })] }],
    ['tools[0].type', { tools: [{ type: 'custom', custom: {} }] }],
    ['response_format.json_schema.schema', { response_format: { type: 'json_schema', json_schema: { schema: 5 } } }],
    ['response_format.type', { response_format: { type: 'xml' } }],
    ['frequency_penalty', { frequency_penalty: 2.5 }],
    ['presence_penalty', { presence_penalty: -3 }],
    ['logit_bias', { logit_bias: { 2048: 1 } }],
    ['typical_p', { typical_p: 0.5 }],
    ['temprature', { temprature: 1 }],
    ['temperature', { temperature: 2.5 }],
    ['top_p', { top_p: '1' }],
    ['seed', { seed: 1.5 }],
    ['max_tokens', { max_tokens: 0 }],
    ['stop', { stop: [1] }],
    ['top_logprobs', { top_logprobs: 3 }],
    ['top_logprobs', { logprobs: true, top_logprobs: 21 }],
    ['tool_choice', { tool_choice: 'required' }],
    ['tool_choice', { tools: [tool({})], tool_choice: tool({ name: 'g' }) }],
    ['reasoning_effort', { reasoning_effort: 'huge' }],
    ['messages', { messages: [] }],
    ['messages', { messages: undefined }],
    ['messages[0]', { messages: ['Hi'] }],
    ['messages[0].role', { messages: [{ role: 'narrator', content: 'x' }] }],
    ['messages[0].content', { messages: [user(5)] }],
    ['messages', { messages: [user('word '.repeat(300))], stream: true }],
  ])('chat: %s (%#)', async (param, fields) => {
    await expect(server.chat({ messages, ...fields })).rejects.toMatchObject({
      status: 400,
      type: 'invalid_request_error',
      param,
    });
  });

  test.each([
    ['prompt', { prompt: '' }],
    ['prompt', { prompt: [] }],
    ['prompt', { prompt: undefined }],
    ['prompt', { prompt: ['a', 1] }],
    ['prompt', { prompt: ['a', ''] }],
    ['prompt', { prompt: Array(9).fill('a'), n: 128 }],
    ['prompt', { prompt: [1, 2048] }],
    ['prompt', { prompt: [-1] }],
    ['prompt', { prompt: Array(200).fill(1) }],
    ['max_tokens', { max_tokens: 0 }],
    ['echo', { echo: true, logprobs: 20, n: 128, prompt: Array(8).fill(Array(100).fill(1)) }],
    ['best_of', { best_of: 2 }],
    ['suffix', { suffix: 'x' }],
    ['messages', { messages }],
  ])('completion: %s (%#)', async (param, fields) => {
    await expect(server.text({ prompt: 'a', ...fields })).rejects.toMatchObject({ status: 400, param });
  });

  test.each([
    ['at most 16 stop strings', { stop: Array(17).fill('a') }],
    ['raise the server’s --context', { prompt: Array(200).fill(1) }],
  ])('the message says "%s"', (words, fields) =>
    expect(server.text({ prompt: 'a', ...fields })).rejects.toThrow(words),
  );

  test('a prompt that would take minutes to tokenise is refused by its size', async () => {
    const refusal = server.chat({ messages: [user('漢'.repeat(1_500_000))] });
    await expect(refusal).rejects.toMatchObject({ status: 400, param: 'messages', code: 'context_length_exceeded' });
  });

  test.each([
    ['not valid JSON', '{"prompt": '],
    ['not valid JSON', ''],
    ['a JSON object', '[]'],
    ['not UTF-8', Buffer.of(0x7b, 0xff, 0x7d)],
    ['64 levels', `{"user": ${'['.repeat(1_000_000)}`],
    ['2,100,000 values', `{"user": [${'0,'.repeat(2_200_000)}0]}`],
  ])('a body: %s (%#)', async (cause, body) => {
    const { status, text } = await postRaw(body);
    expect([status, JSON.parse(text).error.message]).toEqual([400, expect.stringContaining(cause)]);
  });

  test('none of them ran a pass', async () => expect((await server.metrics())('passes_total')).toBe(0));
});

test('harmless defaults and nulls pass, and --max-tokens and the context cap the answer', async () => {
  const defaults = {
    n: 1,
    frequency_penalty: 0,
    presence_penalty: 0,
    logit_bias: {},
    user: 'u',
    stop: null,
    seed: null,
    top_p: 1,
    stream_options: null,
    logprobs: false,
  };
  const chatDefaults = {
    tools: [],
    tool_choice: 'auto',
    store: false,
    metadata: {},
    audio: null,
    modalities: ['text'],
    response_format: { type: 'text' },
    some_new_field: null,
  };
  const history = [
    ...messages,
    { role: 'assistant', content: 'Hello', refusal: null, annotations: [], tool_calls: null, audio: null },
    ...messages,
  ];
  expect(
    (await server.chat({ messages: history, max_tokens: 999, ...defaults, ...chatDefaults })).usage.completion_tokens,
  ).toBe(5);
  const { usage, choices } = await server.text({ prompt: Array(198).fill(300), echo: false, best_of: 1, ...defaults });
  expect([usage.total_tokens, choices[0].finish_reason]).toEqual([200, 'length']);
});

test('a body is JSON whatever its type is said to be, with or without a BOM', async () => {
  for (const headers of [{}, { 'content-type': 'application/x-www-form-urlencoded' }]) {
    expect((await postRaw('\uFEFF{"prompt": "a [[[ \\" \\\\"}', headers)).status).toBe(200);
  }
});

test('a body past --max-request-bytes gets 413, declared or not', async () => {
  await expect(server.text({ prompt: 'a'.repeat(7_000_000) })).rejects.toMatchObject({
    status: 413,
    code: 'request_too_large',
  });
  expect((await postRaw('a'.repeat(7_000_000), { 'transfer-encoding': 'chunked' })).status).toBe(413);
});

test('a client that leaves halfway through its body costs nothing', async () => {
  const half = request(`${server.url}/v1/completions`, {
    method: 'POST',
    headers: { 'content-length': 100, expect: '100-continue' },
  });
  await once(
    half.on('error', () => {}),
    'continue',
  );
  half.write('{"prompt"', () => half.destroy());
  await server.until((metric) => metric('requests_total{outcome="cancelled"}') === 1);
  expect((await server.metrics())('requests_total{outcome="failed"}')).toBe(0);
});

test('an unknown route or a broken URL gets an OpenAI-shaped error', async () => {
  await expect(server.openai.embeddings.create({ model: 'm', input: 'a' })).rejects.toMatchObject({
    status: 404,
    code: 'unknown_url',
  });
  const { status, text } = await rawRequest(`${server.url}/v1/models/%zz`);
  expect([status, JSON.parse(text).error.type]).toEqual([400, 'invalid_request_error']);
});

test('any text is either a JSON object, read as JSON.parse reads it, or a refusal', () => {
  const body = fc.oneof(fc.json(), fc.string({ unit: fc.constantFrom(...'{}[]",:\\a1') }));
  const property = fc.property(body, (text) => {
    let parsed;
    try {
      parsed = JSON.parse(text);
    } catch {
      parsed = null;
    }
    const read = () => parseJsonBody(Buffer.from(text)).fields;
    if (typeof parsed === 'object' && parsed !== null && !Array.isArray(parsed)) expect(read()).toEqual(parsed);
    else expect(read).toThrow(ApiError);
  });
  fc.assert(property, { seed: 4, numRuns: 500 });
});

describe('on loopback', () => {
  test.each([
    [403, { host: 'elsewhere.test' }],
    [403, { host: '127.0.0.1.elsewhere.test:8000' }],
    [403, { host: 'localhost:80@elsewhere.test' }],
    [403, { origin: 'http://elsewhere.test' }],
    [403, { origin: 'null' }],
    [403, { host: 'localhost:8000', origin: 'http://localhost:3000' }],
    [200, { host: 'LocalHost:8000', origin: 'http://localhost:8000' }],
    [200, { host: '[::1]:8000' }],
  ])('%d for the headers %j', async (status, headers) => {
    expect((await rawRequest(`${server.url}/v1/models`, { headers })).status).toBe(status);
    expect((await postRaw('{"prompt": "a"}', headers)).status).toBe(status);
  });
});

test('beyond loopback any Host will do, but with no key another Origin will not', () => {
  const headers = { host: 'rig.test:8000', origin: 'https://chat.test' };
  expect(() => checkOrigin({ host: headers.host }, {})).not.toThrow();
  expect(() => checkOrigin(headers, { apiKey: 'k' })).not.toThrow();
  expect(() => checkOrigin(headers, {})).toThrow(/Origin/);
});

test('with --api-key, everything but /healthz needs it', async () => {
  const locked = await startServer(['--api-key', 's3cret'], { apiKey: 's3cret' });
  const statusOf = async (path, authorization) =>
    (await fetch(locked.url + path, { headers: authorization && { authorization } })).status;
  for (const path of ['/', '/live', '/metrics', '/v1/models', '//v1//models/', '/%6detrics']) {
    expect([await statusOf(path), await statusOf(path, 'Bearer s3cre'), await statusOf(path, 'bearer s3cret')]).toEqual(
      [401, 401, 200],
    );
  }
  expect([await statusOf('/healthz'), await statusOf('/nothing')]).toEqual([200, 401]);
  expect((await locked.post('completions', { prompt: 'a' })).status).toBe(401);
  expect((await locked.text({ prompt: 'a', max_tokens: 1 })).usage.completion_tokens).toBe(1);
  expect(JSON.stringify(await locked.stop())).not.toContain('s3cret');
});

test.each([
  [/--api-key, or --allow-unauthenticated/, () => ['--host', '0.0.0.0']],
  [/API key must be/, () => ['--api-key', '']],
  [/--allow-origin \*: give a scheme and a host/, () => ['--allow-origin', '*']],
  [/port is in use/, () => ['--port', new URL(server.url).port]],
])('it does not start: %s', async (cause, flags) => {
  const { code, stderr } = await deltafin(['serve', ...flags()]);
  expect([code, stderr.trim().split('\n')]).toEqual([1, [expect.stringMatching(cause)]]);
});
