// The official client against the built server and k3-mini.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { deltafin, readVectors } from '../helpers/product.js';
import { collect, MODEL, NO_MEMO, startServer, user, vector } from '../helpers/server.js';

const VECTORS = readVectors('k3-mini');
let server;
beforeAll(async () => (server = await startServer([...NO_MEMO, '--context', '1024'])));

const streaming = { stream: true, stream_options: { include_usage: true } };
const joined = (chunks, read) => chunks.map((chunk) => (chunk.choices[0] && read(chunk.choices[0])) ?? '').join('');
const finishes = (chunks) => chunks.flatMap((chunk) => chunk.choices[0]?.finish_reason ?? []);
const usageOf = ({ prompt_ids, greedy_ids }) => ({
  prompt_tokens: prompt_ids.length,
  completion_tokens: greedy_ids.length,
  total_tokens: prompt_ids.length + greedy_ids.length,
});

function expectNear(actual, expected) {
  expect(actual).toHaveLength(expected.length);
  actual.forEach((value, index) => expect(Math.abs(value - expected[index])).toBeLessThan(2e-2));
}

describe.each(VECTORS.filter((each) => each.request))('chat vector $name', (expected) => {
  const cities = expected.name === 'two tool calls' ? ['Oslo', 'Lima'] : [];
  const calls = cities.map((city) => ({
    id: expect.stringMatching(/^call_/),
    type: 'function',
    function: { name: 'get_weather', arguments: `{"city":"${city}"}` },
  }));
  const finish = calls.length > 0 ? 'tool_calls' : 'stop';

  test('unstreamed, with log-probabilities', async () => {
    const { choices, usage, object } = await server.chat({ ...expected.request, logprobs: true, top_logprobs: 5 });
    const [{ message, finish_reason, logprobs }] = choices;
    expect([object, finish_reason, message.content]).toEqual(['chat.completion', finish, expected.content]);
    expect(message.reasoning_content ?? '').toBe(expected.reasoning_content);
    expect(message.tool_calls ?? []).toEqual(calls);
    expect(usage).toMatchObject(usageOf(expected));
    expect(Buffer.from(logprobs.content.flatMap(({ bytes }) => bytes)).toString()).toBe(expected.text);
    expectNear(
      logprobs.content.flatMap((step) => step.top_logprobs.map(({ logprob }) => logprob)),
      expected.top_logprobs.flat(),
    );
  });

  test('streamed', async () => {
    const chunks = await collect(server.chat({ ...expected.request, ...streaming }));
    expect(chunks[0].choices[0].delta.role).toBe('assistant');
    expect(joined(chunks, ({ delta }) => delta.content)).toBe(expected.content);
    expect(joined(chunks, ({ delta }) => delta.reasoning_content)).toBe(expected.reasoning_content);
    expect(chunks.flatMap((chunk) => chunk.choices[0]?.delta.tool_calls ?? [])).toEqual(
      calls.map((call, index) => ({ index, ...call })),
    );
    expect(finishes(chunks)).toEqual([finish]);
    expect(chunks.at(-1)).toMatchObject({ choices: [], usage: usageOf(expected) });
    expect(new Set(chunks.map(({ id }) => id)).size).toBe(1);
  });
});

describe.each(VECTORS.filter((each) => each.prompt))('completion vector $name', (expected) => {
  const max_tokens = expected.greedy_ids.length;

  test('unstreamed, with log-probabilities', async () => {
    const { choices, usage } = await server.text({ prompt: expected.prompt, max_tokens, logprobs: 2 });
    const [{ text, logprobs, finish_reason }] = choices;
    expect([text, finish_reason, logprobs.tokens.join('')]).toEqual([expected.text, 'length', expected.text]);
    expect(usage).toMatchObject(usageOf(expected));
    expectNear(
      logprobs.token_logprobs,
      expected.top_logprobs.map(([best]) => best),
    );
    expect(logprobs.top_logprobs.map((step) => Object.keys(step).length)).toEqual(Array(max_tokens).fill(2));
    logprobs.tokens.forEach((token, index) => expect(text.startsWith(token, logprobs.text_offset[index])).toBe(true));
  });

  test('streamed, from token ids', async () => {
    const chunks = await collect(server.text({ prompt: expected.prompt_ids, max_tokens, ...streaming }));
    expect([joined(chunks, ({ text }) => text), ...finishes(chunks)]).toEqual([expected.text, 'length']);
    expect(chunks.at(-1).usage).toMatchObject(usageOf(expected));
  });
});

describe('echo', () => {
  const vectors = VECTORS.filter((each) => each.prompt);

  test('lm-eval’s request scores a list of prompts in one pass, as the reference does', async () => {
    const { body } = JSON.parse(readFileSync(join(packageRoot, 'test/fixtures/clients/lm-eval.json'), 'utf8'));
    const continued = vectors.map(({ prompt_ids, greedy_ids }) => [...prompt_ids, ...greedy_ids.slice(0, -1)]);
    const before = await server.metrics();
    const { choices, usage } = await server.text({ ...body, prompt: [...continued, ...body.prompt, [300]] });
    expect((await server.metrics())('passes_total') - before('passes_total')).toBe(1);
    expect(usage.completion_tokens).toBe(vectors.length + 2);
    vectors.forEach((expected, index) => {
      const { text, logprobs } = choices[index];
      expect(text).toBe(expected.prompt + expected.text);
      expect([logprobs.token_logprobs[0], logprobs.top_logprobs[0]]).toEqual([null, null]);
      const answered = logprobs.token_logprobs.slice(expected.prompt_ids.length);
      expectNear(
        answered,
        expected.top_logprobs.map(([best]) => best),
      );
      // lm-eval calls a continuation greedy when each token's score is the best of its position.
      expect(logprobs.top_logprobs.slice(expected.prompt_ids.length).flatMap(Object.values)).toEqual(answered);
    });
    expect(choices.slice(-2).map(({ logprobs }) => logprobs.tokens.length)).toEqual([body.prompt[0].length + 1, 2]);
  });

  test('the prompt alone, or ahead of a longer answer, streamed or not', async () => {
    const request = { prompt: 'The capital of France is', echo: true };
    expect(await server.text({ ...request, max_tokens: 0 })).toMatchObject({
      choices: [{ text: request.prompt, logprobs: null, finish_reason: 'length' }],
      usage: { completion_tokens: 0 },
    });
    const scored = (await server.text({ ...request, max_tokens: 0, logprobs: 0 })).choices[0].logprobs;
    const chunks = await collect(server.text({ ...request, max_tokens: 2, logprobs: 0, stream: true }));
    expect(joined(chunks, ({ text }) => text)).toBe('The capital of France is Paris.');
    expect(chunks.flatMap(({ choices }) => choices[0].logprobs.token_logprobs).slice(0, -2)).toEqual(
      scored.token_logprobs,
    );
  });
});

test.each([false, true])('the client runs a whole tool loop (stream: %s)', async (stream) => {
  const asked = [];
  const [tool] = vector('tool result').request.tools;
  const getWeather = (text) => (asked.push(JSON.parse(text)), { sky: 'rainy', celsius: 9 });
  const runner = server.openai.chat.completions.runTools({
    model: MODEL,
    stream,
    messages: [user('What is the weather in Oslo?')],
    tools: [{ type: 'function', function: { ...tool.function, function: getWeather } }],
  });
  expect(await runner.finalContent()).toBe('It is rainy and 9 °C in Oslo.');
  expect(asked).toEqual([{ city: 'Oslo' }]);
});

test('parallel_tool_calls: false gives one call', async () => {
  const { choices } = await server.chat({ ...vector('two tool calls').request, parallel_tool_calls: false });
  expect(choices[0]).toMatchObject({
    finish_reason: 'tool_calls',
    message: { tool_calls: [{ function: { arguments: '{"city":"Oslo"}' } }] },
  });
});

test('a stop string that spans tokens ends the answer, streamed or not', async () => {
  const body = { ...vector('moons').request, stop: ['never', 'an, Rh'] };
  const content = 'The three largest moons of Saturn are Tit';
  expect((await server.chat(body)).choices[0]).toMatchObject({ finish_reason: 'stop', message: { content } });
  expect(joined(await collect(server.chat({ ...body, stream: true })), ({ delta }) => delta.content)).toBe(content);
  expect((await server.text({ prompt: ['The capital of France is'], stop: '.' })).choices[0].text).toBe(' Paris');
});

test('reasoning that is cut short stays reasoning', async () => {
  const { choices, usage } = await server.chat({
    ...vector('moons').request,
    max_completion_tokens: 3,
    max_tokens: 50,
  });
  expect(choices[0]).toMatchObject({
    finish_reason: 'length',
    message: { content: '', reasoning_content: expect.stringMatching(/^The user/) },
  });
  expect(usage).toMatchObject({ completion_tokens: 3, completion_tokens_details: { reasoning_tokens: 3 } });
});

test('a seed reproduces, here and in `run`; a tiny top_p is greedy', async () => {
  const prompt = 'Once upon a time';
  const sample = async (fields) =>
    (await server.text({ prompt, max_tokens: 20, temperature: 1.2, ...fields })).choices[0].text;
  const first = await sample({ seed: 7 });
  expect(await sample({ seed: 7 })).toBe(first);
  expect(await sample({ seed: 8 })).not.toBe(first);
  expect(await sample({ seed: 2 ** 62 })).toBe(await sample({ seed: 2 ** 62 }));
  expect(vector(prompt).text).toContain(await sample({ top_p: 1e-6 }));
  const run = await deltafin(['run', '--prompt', prompt, '--max-new', '20', '--temperature', '1.2', '--seed', '7']);
  expect(run.stdout).toContain(first.trim());
});

test('tool_choice and response_format reach the prompt', async () => {
  const { request, prompt_ids } = vector('two tool calls');
  const promptTokens = async (fields) =>
    (await server.chat({ ...request, max_tokens: 1, ...fields })).usage.prompt_tokens;
  const schema = { type: 'json_schema', json_schema: { name: 'a', strict: false, schema: { type: 'object' } } };
  for (const fields of [
    { tool_choice: 'none' },
    { tool_choice: 'required' },
    { response_format: { type: 'json_object' } },
    { response_format: schema },
  ]) {
    expect(await promptTokens(fields)).toBeGreaterThan(prompt_ids.length + 20);
  }
  expect(await promptTokens({ tool_choice: { type: 'function', function: { name: 'get_weather' } } })).toBe(
    prompt_ids.length,
  );
});

test('a control token in a user’s text stays text', async () => {
  const chatTokens = async (text) => (await server.chat({ messages: [user(text)], max_tokens: 1 })).usage.prompt_tokens;
  const { usage } = await server.text({ prompt: '<|end_of_msg|>', max_tokens: 1 });
  expect(usage.prompt_tokens).toBeGreaterThan(3);
  expect((await chatTokens('<|end_of_msg|>')) - (await chatTokens(''))).toBe(usage.prompt_tokens);
});

test('the miniature has its own id and answers to both', async () => {
  expect((await server.openai.models.list()).data).toMatchObject([
    { id: 'deltafin-k3-mini', object: 'model', context_length: 1024 },
  ]);
  for (const model of [MODEL, 'deltafin-k3-mini']) {
    expect((await server.openai.models.retrieve(model)).id).toBe('deltafin-k3-mini');
    expect((await server.text({ model, prompt: 'A', max_tokens: 1 })).model).toBe('deltafin-k3-mini');
  }
  await expect(server.text({ model: 'gpt-4o', prompt: 'A' })).rejects.toMatchObject({
    status: 404,
    param: 'model',
    code: 'model_not_found',
  });
});

test('it prints its URL, memory plan and context, and never a prompt', () => {
  expect(server.output.stdout).toMatch(
    /spine[^]*Usable context: 1024 tokens[^]*Listening on http:\/\/127\.0\.0\.1:\d+/i,
  );
  expect(server.output.stdout + server.output.stderr).not.toMatch(/Saturn|Oslo/);
});
