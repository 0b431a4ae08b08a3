// What the chat API's fields and the server's flags make of a request, and answers that are cut off and sent again.
import { beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { collect, NO_MEMO, rawRequest, until, user } from '../helpers/server.js';
import { call, eventsOf, readUntil, startScripted, tokenizer, turn } from './scripted-server.js';

const CHAT = '/v1/chat/completions';
const tool = (name) => ({ type: 'function', function: { name } });
const textOf = (chunks) => chunks.map(({ choices }) => choices[0].delta.content ?? '').join('');

let server, engine, flagged;
beforeAll(async () => {
  server = await startScripted([...NO_MEMO, '--keep-alive', '0.02']);
  engine = server.engine;
  flagged = await startScripted(
    [
      '--temperature 1 --top-p 0.95 --reasoning-effort low --thinking-budget 7 --restore-reasoning',
      '--model-name mine --model-name claude-haiku --api-key k',
      '--allow-host Host.Docker.Internal --allow-origin HTTPS://Chat.test:443/',
    ].flatMap((flags) => flags.split(' ')),
  );
});
beforeEach(() => void (engine.script = turn('Hello.')));

const KEYED = { headers: { authorization: 'Bearer k' } };
const chat = (fields, on = server) => on.json(CHAT, { messages: [user('Hi')], ...fields }, KEYED);

async function promptOf(fields, on = server) {
  expect((await chat(fields, on)).error).toBeUndefined();
  return on.engine.prompt;
}

test('an answer written inside the thought is the content too', async () => {
  engine.script = 'It is 4.</response></message><end>';
  expect((await chat()).choices[0].message).toMatchObject({ content: 'It is 4.', reasoning_content: 'It is 4.' });
});

test.each(['partial', 'prefix'])('a last assistant message with %s is continued', async (flag) => {
  const messages = [user('Hi'), { role: 'assistant', content: 'Well, ', [flag]: true }];
  expect((await chat({ messages })).choices[0].message.content).toBe('Hello.');
  expect(engine.prompt).toMatch(/Hi<\/message><message role="assistant"><response>Well, $/);
});

test('a message with tools keeps both its text and the tools', async () => {
  const messages = [
    { role: 'system', content: 'Be brief.', tools: [tool('first')] },
    { ...user('Hi'), tools: [tool('second')] },
  ];
  expect(await promptOf({ messages, tool_choice: tool('second') })).toMatch(
    /Be brief\.<\/message>[^]*"first"[^]*"second"[^]*<message role="user">Hi/,
  );
});

test.each([undefined, { name: 'a', strict: true }, { schema: null }])(
  'json_schema with no schema is json_object (%j)',
  async (json_schema) => {
    const expected = await promptOf({ response_format: { type: 'json_object' } });
    expect(await promptOf({ response_format: { type: 'json_schema', json_schema } })).toBe(expected);
  },
);

test('a loose schema that cannot be enforced is left to the prompt, and loose tools are not masked', async () => {
  const schema = { type: 'array', uniqueItems: true };
  const response_format = { type: 'json_schema', json_schema: { schema } };
  expect(await promptOf({ response_format })).toContain('uniqueItems');
  expect(engine.last.grammar).toBeUndefined();
  await promptOf({ tools: [tool('f')] });
  expect(engine.last.grammar).toBeUndefined();
  const { error } = await chat({ response_format: { type: 'json_schema', json_schema: { schema, strict: true } } });
  expect(error).toMatchObject({
    param: 'response_format.json_schema.schema',
    message: expect.stringContaining('uniqueItems'),
  });
});

test('a stop string does not cut enforced JSON', async () => {
  engine.script = turn('{"a": 1, "b": 2}');
  const { choices } = await chat({ response_format: { type: 'json_object' }, stop: ',' });
  expect(choices[0].message.content).toBe('{"a": 1, "b": 2}');
});

test('parallel calls with empty ids are matched by position', async () => {
  const tool_calls = ['first', 'second'].map((name) => ({ id: '', ...tool(name) }));
  const results = ['1', '2'].map((content) => ({ role: 'tool', tool_call_id: '', content }));
  expect(await promptOf({ messages: [{ role: 'assistant', tool_calls }, ...results] })).toContain(
    'tool="first" index="1">1</message><message role="tool" tool="second" index="2">2',
  );
});

test.each([
  [{ chat_template_kwargs: { thinking: false } }, /^<message role="user">.*<response>$/],
  [{ chat_template_kwargs: { thinking: true, thinking_effort: 'low' } }, /thinking_effort=low/],
  [{ reasoning: { effort: 'medium' } }, /thinking_effort=high/],
  [{ reasoning: { enabled: false } }, /<response>$/],
  [{ prompt_cache_options: { mode: 'explicit' }, repeat_penalty: 1, typical_p: 1, top_a: 0 }, /thinking_effort=max/],
  [{ messages: [{ role: 'assistant', content: [{ type: 'refusal', refusal: 'No.' }] }] }, /<response>No\.</],
  [
    {
      tools: [tool('f'), tool('g')],
      tool_choice: { type: 'allowed_tools', allowed_tools: { mode: 'required', tools: [tool('g')] } },
    },
    /"f"[^]*"g"[^]*MUST call/,
  ],
  [{ model: 'kimi-k3' }, /Hi/],
  [{ model: 'moonshotai/Kimi-K3' }, /Hi/],
])('%j is honoured or harmless', async (fields, expected) => expect(await promptOf(fields)).toMatch(expected));

test('the sampling fields reach the engine, and each of n choices has its own seed', async () => {
  const penalties = { frequency_penalty: 0.5, presence_penalty: -1, repeat_penalty: 1.1 };
  const fields = { temperature: 1, seed: 5, top_k: 3, min_p: 0.1, logit_bias: { 7: -100 }, thinking_budget: 0, n: 3 };
  const { choices, usage } = await chat({ ...fields, ...penalties });
  expect(engine.last).toMatchObject({ topK: 3, minP: 0.1, logitBias: { 7: -100 }, thinkingBudget: 0 });
  expect(engine.last).toMatchObject({ frequencyPenalty: 0.5, presencePenalty: -1, repetitionPenalty: 1.1 });
  expect(engine.requests.slice(-3).map(({ seed }) => seed)).toEqual([5, 6, 7]);
  expect(choices).toMatchObject([0, 1, 2].map((index) => ({ index, message: { content: 'Hello.' } })));
  const one = (await chat()).usage;
  expect(usage).toMatchObject({ prompt_tokens: one.prompt_tokens, completion_tokens: 3 * one.completion_tokens });
});

test('a prediction reaches the engine as ids to draft from', async () => {
  const parts = ['Hello ', 'there.'].map((text) => ({ type: 'text', text }));
  for (const content of ['Hello there.', parts]) {
    await promptOf({ prediction: { type: 'content', content } });
    expect(tokenizer.decode(engine.last.predictedIds)).toBe('<|open|>response<|sep|>Hello there.');
  }
  await promptOf({ prediction: { type: 'other' } });
  expect(engine.last.predictedIds).toBeUndefined();
});

test('a stream without stream_options has usage in its last choice', async () => {
  const chunks = await collect(eventsOf(server.post(CHAT, { messages: [user('Hi')], stream: true, n: 2 })));
  expect(chunks.filter(({ choices }) => choices[0].finish_reason).map(({ choices }) => choices[0].usage)).toEqual([
    undefined,
    (await chat({ n: 2 })).usage,
  ]);
});

test('keep-alives are data events, also while a long tool call is being written', async () => {
  engine.script = turn('', [call('write', { text: 'word '.repeat(50) })]);
  const held = engine.hold(40);
  const events = eventsOf(server.post(CHAT, { messages: [user('Hi')], stream: true }));
  await held;
  const isEmpty = ({ choices }) => JSON.stringify(choices[0].delta) === '{}';
  await readUntil(events, (_, read) => read.filter(isEmpty).length === 3);
  engine.release();
  expect((await collect(events)).at(-1).choices[0].finish_reason).toBe('tool_calls');
});

test('/healthz is 503 while the engine has a problem, which only a key holder is told', async () => {
  const health = async (options) => {
    const response = await fetch(`${flagged.url}/healthz`, options);
    return [response.status, await response.json()];
  };
  flagged.engine.problem = '/mnt/a is gone';
  expect(await health()).toEqual([503, { status: 'failing' }]);
  expect(await health(KEYED)).toEqual([503, { status: 'failing', problem: '/mnt/a is gone' }]);
  flagged.engine.problem = undefined;
  expect(await health()).toEqual([200, { status: 'ok' }]);
});

test('small requests pass two huge prompts', async () => {
  const roomy = await startScripted([], { context: 50_000_000 });
  const leaving = new AbortController();
  const body = Buffer.from(JSON.stringify({ prompt: 'l'.repeat(30_000_000) }));
  const huge = [0, 1].map(() => fetch(`${roomy.url}/v1/completions`, { method: 'POST', body, signal: leaving.signal }));
  // The second is as long as a coding agent's first request.
  for (const length of [100, 60_000]) await roomy.json('/v1/completions', { prompt: 'word '.repeat(length / 5) });
  expect(roomy.engine.requests.map(({ promptIds }) => promptIds.length < 60_000)).toEqual([true, true]);
  leaving.abort();
  await Promise.allSettled(huge);
});

describe('the server’s flags', () => {
  test('give defaults that a request may override', async () => {
    expect(await promptOf({}, flagged)).toContain('thinking_effort=low');
    expect(flagged.engine.last).toMatchObject({ temperature: 1, topP: 0.95, thinkingBudget: 7 });
    await promptOf({ temperature: 0, top_p: 0.5, reasoning_effort: 'none' }, flagged);
    expect(flagged.engine.last).toMatchObject({ temperature: 0, topP: 0.5, thinkingBudget: undefined });
  });

  test('--model-name adds names, and the first is the listed one', async () => {
    for (const model of ['mine', 'claude-haiku', 'moonshotai/Kimi-K3']) {
      expect((await chat({ model }, flagged)).model).toBe('mine');
      expect((await (await fetch(`${flagged.url}/v1/models/${model}`, KEYED)).json()).id).toBe('mine');
    }
  });

  test('--allow-host and --allow-origin let in what they name, and nothing else', async () => {
    const get = (headers) => rawRequest(`${flagged.url}/v1/models`, { headers: { ...KEYED.headers, ...headers } });
    expect((await get({ host: 'host.docker.internal:8000' })).status).toBe(200);
    expect(await get({ host: 'other.internal' })).toMatchObject({
      status: 403,
      text: expect.stringContaining('--allow-host'),
    });
    const refused = await get({ origin: 'https://chat.test.elsewhere.test' });
    expect([refused.status, refused.headers['access-control-allow-origin']]).toEqual([403, undefined]);

    const origin = 'https://chat.test';
    const asked = { origin, 'access-control-request-headers': 'authorization' };
    expect(await rawRequest(flagged.url + CHAT, { method: 'OPTIONS', headers: asked })).toMatchObject({
      status: 204,
      headers: { 'access-control-allow-origin': origin, 'access-control-allow-headers': 'authorization' },
    });
    const body = JSON.stringify({ messages: [user('Hi')], stream: true });
    for (const [status, key] of Object.entries({ 200: 'k', 401: 'wrong' })) {
      const answer = await rawRequest(flagged.url + CHAT, {
        method: 'POST',
        body,
        headers: { origin, 'x-api-key': key },
      });
      expect([answer.status, answer.headers['access-control-allow-origin']]).toEqual([Number(status), origin]);
    }
  });

  test('--restore-reasoning restores what was dropped or trimmed, in the same conversation only', async () => {
    flagged.engine.script = turn('Looking.\n', [call('read', { b: '1', a: '2' })], ' I should read.\n');
    const { message } = (await chat({ messages: [user('Read')] }, flagged)).choices[0];
    const tool_calls = [{ id: 'c', function: { name: 'read', arguments: '{"a": "2", "b": "1"}' } }];
    const history = (reasoning_content, question = 'Read') => ({
      messages: [user(question), { ...message, content: 'Looking.', reasoning_content, tool_calls }, user('Go on')],
    });
    const written = '<think> I should read.\n</think><response>Looking.\n</response>';
    expect(await promptOf(history(undefined), flagged)).toContain(written);
    expect(await promptOf(history('I should read.'), flagged)).toContain(written);
    expect(await promptOf(history('.\n'), flagged)).toContain(written);
    expect(await promptOf(history('Edited.'), flagged)).toContain('<think>Edited.</think>');
    expect(await promptOf(history(undefined, 'Other'), flagged)).toContain('<think></think>');

    const { content } = (await chat()).choices[0].message;
    expect(await promptOf({ messages: [user('Hi'), { role: 'assistant', content }] })).toContain('<think></think>');
  });
});

describe('a request that is cut off and sent again', () => {
  const STORY = 'Once upon a time there was a whale that lived near the desert.';
  let own;
  beforeAll(async () => {
    own = await startScripted([], { parallel: 1 });
    own.engine.script = turn(STORY);
  });

  async function cutOff(body) {
    const leaving = new AbortController();
    const held = own.engine.hold(5);
    await own.post(CHAT, body, { signal: leaving.signal });
    await held;
    leaving.abort();
    await until(() => own.engine.last.signal.aborted);
  }
  const request = (fields) => ({ messages: [user('Story')], reasoning_effort: 'none', stream: true, ...fields });

  test.each([{}, { temperature: 1, seed: 3 }])(
    'gets what was written at once, even in the queue (%j)',
    async (fields) => {
      await cutOff(request(fields));
      const held = own.engine.hold(0);
      const blocker = own.post('/v1/completions', { prompt: 'a', temperature: 1 });
      await held;
      const events = eventsOf(own.post(CHAT, request(fields)));
      const early = await readUntil(events, (_, read) => read.length === 1 + 5);
      own.engine.release();
      expect(textOf([...early, ...(await collect(events))])).toBe(STORY);
      expect(own.engine.last.writtenIds).toHaveLength(5);
      await blocker;
    },
  );

  test('starts afresh when it is left to chance, or differs', async () => {
    for (const [first, second] of [
      [{ temperature: 1 }, {}],
      [{ temperature: 1, seed: 1 }, { seed: 2 }],
      [{ top_k: 2, presence_penalty: 1 }, { presence_penalty: 2 }],
    ]) {
      await cutOff(request(first));
      own.engine.release();
      expect(textOf(await collect(eventsOf(own.post(CHAT, request({ ...first, ...second })))))).toBe(STORY);
      expect(own.engine.last.writtenIds).toEqual([]);
    }
  });

  test('goes on from a first attempt whose connection is still open', async () => {
    const body = request({ max_tokens: 99 });
    const leaving = new AbortController();
    const held = own.engine.hold(5);
    await own.post(CHAT, body, { signal: leaving.signal });
    await held;
    const events = eventsOf(own.post(CHAT, body));
    const early = await readUntil(events, (_, read) => read.length === 1 + 5);
    own.engine.holdAt = Infinity;
    leaving.abort();
    expect(textOf([...early, ...(await collect(events))])).toBe(STORY);
  });
});
