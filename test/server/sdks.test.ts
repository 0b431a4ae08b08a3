// The official SDKs against the built server and k3-mini: tool loops, typed output, and what only a real model can show.
import { createAnthropic } from '@ai-sdk/anthropic';
import { createOpenAI } from '@ai-sdk/openai';
import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import Anthropic from '@anthropic-ai/sdk';
import { zodOutputFormat } from '@anthropic-ai/sdk/helpers/zod';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { generateText, jsonSchema, Output, stepCountIs, streamText } from 'ai';
import { zodResponseFormat, zodTextFormat } from 'openai/helpers/zod';
import { z } from 'zod';
import { collect, MODEL, startServer, user, vector } from '../helpers/server.js';

const [WEATHER] = vector('tool result').request.tools;
const { name, description, parameters } = WEATHER.function;
const ADD = {
  type: 'function',
  function: {
    name: 'add',
    strict: true,
    parameters: z.toJSONSchema(z.strictObject({ a: z.int().min(0).max(99), b: z.int().min(0).max(99) })),
  },
};
const RESULT = '{"sky":"rainy","celsius":9}';
const NO_THINKING = { reasoning_effort: 'none', max_tokens: 120 };

let server, anthropic, providers;
beforeAll(async () => {
  server = await startServer(['--context', '2048']);
  const settings = { baseURL: `${server.url}/v1`, apiKey: 'unused' };
  anthropic = new Anthropic({ ...settings, baseURL: server.url, authToken: null, maxRetries: 0 });
  providers = {
    openai: createOpenAI(settings)(MODEL),
    anthropic: createAnthropic(settings)(MODEL),
    compatible: createOpenAICompatible({ ...settings, name: 'deltafin', supportsStructuredOutputs: true })(MODEL),
  };
});

const streamedLoop = (provider, providerOptions) => async (prompt, getWeather) => {
  const tools = { [name]: { description, inputSchema: jsonSchema(parameters), execute: getWeather } };
  const options = { tools, prompt, providerOptions, maxOutputTokens: 200, stopWhen: stepCountIs(2) };
  return streamText({ model: providers[provider], ...options }).text;
};

const TOOL_LOOPS = {
  async 'openai, chat'(question, getWeather) {
    const request = { model: MODEL, tools: [WEATHER] };
    const first = server.openai.chat.completions.stream({ ...request, messages: [user(question)] });
    // The SDK does not know this field, and would keep only its last piece.
    const reasoning_content = (await collect(first)).map(({ choices }) => choices[0].delta.reasoning_content).join('');
    const message = { ...(await first.finalMessage()), reasoning_content };
    const [{ id, function: called }] = message.tool_calls;
    const result = { role: 'tool', tool_call_id: id, content: await getWeather(JSON.parse(called.arguments)) };
    return server.openai.chat.completions
      .stream({ ...request, messages: [user(question), message, result] })
      .finalContent();
  },
  async 'openai, responses'(input, getWeather) {
    const request = { model: MODEL, tools: [{ type: 'function', ...WEATHER.function }] };
    const first = await server.openai.responses.stream({ ...request, input }).finalResponse();
    const { call_id, arguments: text } = first.output.at(-1);
    const result = { type: 'function_call_output', call_id, output: await getWeather(JSON.parse(text)) };
    const second = server.openai.responses.stream({ ...request, previous_response_id: first.id, input: [result] });
    return (await second.finalResponse()).output_text;
  },
  async anthropic(question, getWeather) {
    const tools = [{ name, description, input_schema: parameters }];
    const request = { model: MODEL, max_tokens: 200, thinking: { type: 'adaptive', display: 'omitted' }, tools };
    const { content, usage } = await anthropic.messages
      .stream({ ...request, messages: [user(question)] })
      .finalMessage();
    const result = {
      type: 'tool_result',
      tool_use_id: content.at(-1).id,
      content: await getWeather(content.at(-1).input),
    };
    const messages = [user(question), { role: 'assistant', content }, user([result])];
    const second = await anthropic.messages.stream({ ...request, messages }).finalMessage();
    const firstTurn = usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens;
    expect(second.usage.cache_read_input_tokens).toBeGreaterThanOrEqual(firstTurn - 1);
    return second.content.at(-1).text;
  },
  'AI SDK, responses': streamedLoop('openai'),
  'AI SDK, messages': streamedLoop('anthropic', { anthropic: { thinking: { type: 'adaptive' } } }),
  'AI SDK, chat': streamedLoop('compatible'),
};
const CITIES = ['Oslo', 'Lima', 'Rome', 'Paris', 'Tokyo', 'Cairo'];

test.each(Object.keys(TOOL_LOOPS).map((client, index) => [client, CITIES[index]]))(
  '%s: a streamed tool loop, whose second turn prefills only its new tokens',
  async (client, city) => {
    let between;
    const asked = [];
    const answer = await TOOL_LOOPS[client](`What is the weather in ${city}?`, async (input) => {
      asked.push(input);
      between = await server.metrics();
      return RESULT;
    });
    expect([asked, answer]).toEqual([[{ city }], `It is rainy and 9 °C in ${city}.`]);
    const prefilled = (await server.metrics())('prefilled_tokens_total') - between('prefilled_tokens_total');
    // The result's message, the tags that open the answer, and the stop token, which the first turn never ran.
    const added = `<|end_of_msg|><|open|>message role="tool" tool="${name}" index="1"<|sep|>${RESULT}`;
    const opening = '<|close|>message<|sep|><|end_of_msg|><|open|>message role="assistant"<|sep|><|open|>think<|sep|>';
    const tokenized = await fetch(`${server.url}/tokenize`, {
      method: 'POST',
      body: JSON.stringify({ prompt: added + opening }),
    });
    expect(Math.abs(prefilled - (await tokenized.json()).count)).toBeLessThanOrEqual(4);
  },
);

describe('typed output', () => {
  const Capital = z.object({ capital: z.enum(['Lima', 'Oslo']), sure: z.boolean() });
  const messages = [user('What is the capital of Peru?')];
  const generated = (provider) => async () =>
    (
      await generateText({
        model: providers[provider],
        messages,
        output: Output.object({ schema: Capital }),
        maxOutputTokens: 200,
      })
    ).output;
  test.each(
    Object.entries({
      async 'openai, chat'() {
        const request = { model: MODEL, messages, response_format: zodResponseFormat(Capital, 'capital') };
        return (await server.openai.chat.completions.parse(request)).choices[0].message.parsed;
      },
      async 'openai, responses'() {
        const request = { model: MODEL, input: messages, text: { format: zodTextFormat(Capital, 'capital') } };
        return (await server.openai.responses.stream(request).finalResponse()).output_parsed;
      },
      async anthropic() {
        const format = zodOutputFormat(z.object({ sure: z.boolean() }));
        const request = { model: MODEL, max_tokens: 200, messages, output_config: { format } };
        return { capital: 'Lima', ...(await anthropic.messages.parse(request)).parsed_output };
      },
      'AI SDK, responses': generated('openai'),
      'AI SDK, chat': generated('compatible'),
    }),
  )('%s', async (_, ask) => expect(Capital.safeParse(await ask()).error).toBeUndefined());
});

describe('tool_choice holds', () => {
  const ask = async (question, fields) =>
    (await server.chat({ messages: [user(question)], tools: [WEATHER], ...NO_THINKING, ...fields })).choices[0];
  const JAPAN = 'What is the capital of Japan?';

  test('none gives no call', async () => {
    expect((await ask('What is the weather in Rome?', { tool_choice: 'none' })).message.tool_calls).toBeUndefined();
  });

  test.each([
    ['required', [ADD], 'required'],
    ['a named function', [WEATHER, ADD], { type: 'function', function: { name: 'add' } }],
    ['allowed_tools', [WEATHER, ADD], { type: 'allowed_tools', allowed_tools: { mode: 'required', tools: [ADD] } }],
  ])('%s gives that call, with arguments that its strict schema allows', async (_, tools, tool_choice) => {
    const { finish_reason, message } = await ask(JAPAN, { tools, tool_choice, parallel_tool_calls: false });
    expect([finish_reason, message.tool_calls[0].function.name]).toEqual(['tool_calls', 'add']);
    expect(JSON.parse(message.tool_calls[0].function.arguments)).toEqual({
      a: expect.any(Number),
      b: expect.any(Number),
    });
  });
});

test('a partial message is continued, and a thinking budget closes the thought', async () => {
  const question = user('What is the capital of Peru?');
  const messages = [question, { role: 'assistant', content: 'The capital of Peru', partial: true }];
  expect((await server.chat({ messages, ...NO_THINKING })).choices[0].message.content).toBe(' is Lima.');
  const { choices, usage } = await server.chat({ messages: [question], thinking_budget: 3, max_tokens: 20 });
  expect(usage.completion_tokens_details.reasoning_tokens).toBe(3);
  expect(choices[0].message.content).toMatch(/^The/);
});

test('n choices prefill their prompt once, and each is what its seed gives alone', async () => {
  const request = { prompt: 'Once upon a time, a kind cat', max_tokens: 8, temperature: 1.5, top_k: 20 };
  const before = await server.metrics();
  const { choices, usage } = await server.text({ ...request, seed: 1, n: 3 });
  const prefilled = (await server.metrics())('prefilled_tokens_total') - before('prefilled_tokens_total');
  expect(prefilled).toBeLessThanOrEqual(usage.prompt_tokens + 2);
  expect(new Set(choices.map(({ text }) => text)).size).toBeGreaterThan(1);
  expect(choices[2].text).toBe((await server.text({ ...request, seed: 3 })).choices[0].text);
});

test('an answer that is cut off and asked for again has the same bits, and repeats no work', async () => {
  const request = { prompt: 'Once upon a time, a patient whale', max_tokens: 60, temperature: 1, seed: 2, logprobs: 1 };
  const { choices, usage } = await server.text(request);
  const before = await server.metrics();
  for await (const chunk of await server.text({ ...request, stream: true })) if (chunk.choices[0].text) break;
  const cut = await server.until((metric) => metric('running_requests') === 0 && metric);
  expect(cut('requests_total{outcome="cancelled"}') - before('requests_total{outcome="cancelled"}')).toBe(1);
  const chunks = await collect(server.text({ ...request, stream: true }));
  expect(chunks.flatMap((chunk) => chunk.choices[0].logprobs?.token_logprobs ?? [])).toEqual(
    choices[0].logprobs.token_logprobs,
  );
  const after = await server.metrics();
  expect(after('generated_tokens_total') - before('generated_tokens_total')).toBeLessThanOrEqual(
    usage.completion_tokens + 1,
  );
  expect(after('prefilled_tokens_total') - cut('prefilled_tokens_total')).toBeLessThanOrEqual(2);
});

test('an answer that a stop string ends saves its state', async () => {
  const prompt = 'The largest moons of Saturn are';
  const { choices, usage } = await server.text({ prompt, stop: '.', max_tokens: 40 });
  const next = await server.text({ prompt: `${prompt}${choices[0].text}. The`, max_tokens: 1 });
  expect(next.usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(usage.total_tokens - 2);
});
