// Saved states and the memo must save work and change nothing.
import { readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { K3_ODD, scratchFolder } from '../helpers/product.js';
import { collect, NO_MEMO, PLAIN_READS, startServer, user, vector } from '../helpers/server.js';

const HISTORY = vector('memory').request.messages.slice(0, 2);
const ROUTED_EXPERTS = 8 * 112;
// The tags around a user's message, and those that open the answer.
const TURN_TAGS = 30;
const SMALL_MEMO = ['--response-memo-entries', '2', '--response-memo-bytes', '8000'];
let server;
// A second process, for reference answers and for the memo.
let reference;
beforeAll(async () => ([server, reference] = await Promise.all([startServer(NO_MEMO), startServer(SMALL_MEMO)])));

async function ask(on, messages, fields = {}) {
  const { choices, usage } = await on.chat({ messages, logprobs: true, top_logprobs: 3, max_tokens: 100, ...fields });
  const cached = usage.prompt_tokens_details.cached_tokens;
  return {
    message: choices[0].message,
    bits: choices[0].logprobs,
    usage,
    cached,
    prefilled: usage.prompt_tokens - cached,
  };
}

async function bitsWithNoSavedState(messages, fields = {}) {
  const { cached, bits } = await ask(reference, messages, fields);
  expect(cached).toBe(0);
  return bits;
}

async function askNewProcess(messages, fields = {}, flags = []) {
  const fresh = await startServer(flags);
  const answer = await ask(fresh, messages, fields);
  expect((await fresh.stop()).code).toBe(0);
  return answer;
}

const filesIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());

test('A+B then A+C resumes after A, with the bits of a whole prefill', async () => {
  expect((await ask(server, [...HISTORY, user('Tell me a story about a whale.')], { max_tokens: 10 })).cached).toBe(0);
  const edited = [...HISTORY, user('What is my name?')];
  const answer = await ask(server, edited);
  expect(answer.message.content).toBe('Your name is Nora.');
  expect(answer.prefilled).toBeLessThan(TURN_TAGS + 10);
  expect(answer.bits).toEqual(await bitsWithNoSavedState(edited));

  const again = await ask(server, edited);
  expect(again.bits).toEqual(answer.bits);
  expect(again.cached).toBeGreaterThan(answer.cached);
});

test('interleaved conversations each prefill only their new message', async () => {
  const conversations = ['Ben', 'Pia'].map((name) => ({ name, messages: [user(`My name is ${name}.`)] }));
  for (const each of conversations) each.first = await ask(server, each.messages);
  for (const { name, messages, first } of conversations) {
    const before = await server.metrics();
    const second = await ask(server, [...messages, first.message, user('What is my name?')]);
    expect(second.message.content).toBe(`Your name is ${name}.`);
    expect(second.cached).toBeGreaterThanOrEqual(first.usage.total_tokens - 1);
    expect((await server.metrics())('prefilled_tokens_total') - before('prefilled_tokens_total')).toBe(
      second.prefilled,
    );
  }
});

test('a shared system prompt is prefilled once', async () => {
  const system = { role: 'system', content: 'You are a helpful assistant. Answer briefly. '.repeat(8) };
  await ask(server, [system, ...HISTORY, user('Hi'), HISTORY[1], user('Hello')], { max_tokens: 1 });
  expect((await ask(server, [system, user('What is 47 + 38?')], { max_tokens: 1 })).prefilled).toBeLessThan(
    TURN_TAGS + 10,
  );
});

test('a respaced tool call or dropped reasoning reuses all up to the last unchanged message', async () => {
  const { request, content } = vector('tool result');
  const [question, , result] = request.messages;
  const fields = { tools: request.tools };
  const first = await ask(server, [question], fields);
  const [call] = first.message.tool_calls;
  const respaced = {
    ...first.message,
    tool_calls: [{ ...call, function: { ...call.function, arguments: '{ "city" : "Oslo" }' } }],
  };
  const answered = { ...result, tool_call_id: call.id };
  const second = await ask(server, [question, respaced, answered], fields);
  expect(second.message.content).toBe(content);
  expect(second.cached).toBeGreaterThanOrEqual(first.usage.total_tokens - 1);

  const forgetful = [question, { ...respaced, reasoning_content: undefined }, answered];
  const third = await ask(server, forgetful, { ...fields, max_tokens: 3 });
  expect(third.cached).toBeGreaterThan(first.usage.prompt_tokens - 15);
  expect(third.bits).toEqual(await bitsWithNoSavedState(forgetful, { ...fields, max_tokens: 3 }));
});

test('a 20-message prompt is one pass, which reads each expert at most once', async () => {
  const messages = Array.from({ length: 20 }, (_, index) => ({
    role: index % 2 ? 'user' : 'assistant',
    content: `${index} + 1`,
  }));
  const uncached = await startServer(PLAIN_READS);
  expect((await ask(uncached, messages, { max_tokens: 1 })).prefilled).toBeGreaterThan(300);
  const metric = await uncached.metrics();
  expect(metric('passes_total')).toBe(1);
  expect(metric('saved_states')).toBeGreaterThan(1);
  expect(metric('expert_reads_total')).toBeGreaterThan(ROUTED_EXPERTS / 2);
  expect(metric('expert_reads_total')).toBeLessThanOrEqual(ROUTED_EXPERTS);
});

test('with --state-dir, states are private, survive a restart, and are dropped when torn, altered or foreign', async () => {
  const stateDir = join(scratchFolder(), 'states');
  const messages = vector('memory').request.messages;
  const fields = { max_tokens: 3, reasoning_effort: 'none' };
  const restart = (...flags) => askNewProcess(messages, fields, ['--state-dir', stateDir, ...flags]);
  const first = await restart();
  expect(filesIn(stateDir).length).toBeGreaterThan(0);
  for (const path of [stateDir, ...filesIn(stateDir)]) expect(statSync(path).mode & 0o077).toBe(0);

  const resumed = await restart();
  expect([first.cached, resumed.bits]).toEqual([0, first.bits]);
  expect(resumed.prefilled).toBeLessThan(TURN_TAGS);

  filesIn(stateDir).forEach((path, index) => {
    const bytes = readFileSync(path);
    bytes[bytes.length >> 1] ^= 1;
    if (index % 2) truncateSync(path, bytes.length >> 1);
    else writeFileSync(path, bytes);
  });
  expect(await restart()).toMatchObject({ cached: 0, bits: first.bits });
  expect((await restart()).cached).toBe(resumed.cached);
  expect((await restart('--model-root', K3_ODD)).cached).toBe(0);
});

test('--state-dir-gb bounds the folder', async () => {
  const stateDir = scratchFolder();
  const bounded = await startServer(['--state-dir', stateDir, '--state-dir-gb', '0.004']);
  for (const name of ['Ben', 'Pia', 'Wren', 'Nora'])
    await ask(bounded, [user(`My name is ${name}.`)], { max_tokens: 4 });
  await bounded.stop();
  const bytes = filesIn(stateDir).reduce((total, path) => total + statSync(path).size, 0);
  expect(bytes).toBeGreaterThan(0);
  expect(bytes).toBeLessThanOrEqual(4e6);
});

test('the memo answers an identical greedy request with no pass, within its bounds', async () => {
  async function passesFor(work) {
    const before = (await reference.metrics())('passes_total');
    await work();
    return (await reference.metrics())('passes_total') - before;
  }
  const isRemembered = async (fields) =>
    (await passesFor(() => reference.text({ prompt: 'Once', max_tokens: 4, ...fields }))) === 0;

  const { request, content } = vector('moons');
  const first = await reference.chat(request);
  const passes = await passesFor(async () => {
    const second = await reference.chat({ ...request, temperature: 0, user: 'someone else' });
    expect(second.choices).toEqual(first.choices);
    expect(second.id).not.toBe(first.id);
    expect(second.usage.prompt_tokens_details.cached_tokens).toBe(second.usage.prompt_tokens);
    const chunks = await collect(reference.chat({ ...request, stream: true }));
    expect(chunks.map(({ choices }) => choices[0].delta.content ?? '').join('')).toBe(content);
  });
  expect(passes).toBe(0);

  const sampled = { temperature: 1, seed: 1 };
  const tooLarge = { max_tokens: 20, logprobs: 20 };
  const remembered = [];
  for (const fields of [{}, {}, { stop: 'a' }, { logprobs: 1 }, {}, sampled, sampled, tooLarge, tooLarge])
    remembered.push(await isRemembered(fields));
  expect(remembered).toEqual([false, true, false, false, false, false, false, false, false]);
});
