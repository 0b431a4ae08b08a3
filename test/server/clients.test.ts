// The requests that real SDKs and coding agents send, as they were recorded, with stand-in texts.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { collect, NO_MEMO } from '../helpers/server.js';
import { eventsOf, startScripted, tokenizer } from './scripted-server.js';

const FOLDER = join(packageRoot, 'test/fixtures/clients');
const CLIENTS = Object.fromEntries(
  readdirSync(FOLDER).map((file) => [file.replace('.json', ''), JSON.parse(readFileSync(join(FOLDER, file), 'utf8'))]),
);
const KEY = 'k3y';
const HEADERS = { authorization: `Bearer ${KEY}`, 'x-api-key': KEY, 'content-type': 'application/json' };

let server;
beforeAll(async () => (server = await startScripted([...NO_MEMO, '--api-key', KEY])));

/** Sends the client's own set of headers, and adds a key only if it sent none. */
function send(name, changes = {}) {
  const { route, header_names, body } = CLIENTS[name];
  const headers = Object.fromEntries(header_names.map((header) => [header, HEADERS[header] ?? '*']));
  if (!headers['x-api-key']) headers.authorization = HEADERS.authorization;
  return server.post(route.split(' ')[1], { ...body, ...changes }, { headers });
}

const TEXT_OF = {
  'chat/completions': (data) => (data.choices[0]?.message ?? data.choices[0]?.delta)?.content,
  responses: (data) => (data.type === 'response.output_text.delta' ? data.delta : data.output?.at(-1).content[0].text),
  messages: (data) => data.delta?.text ?? data.content?.[0].text,
};

const calledWith = (tool, key, value) =>
  `<tools><call tool="${tool}" index="1"><argument key="${key}" type="string">${value}</argument></call></tools></message>` +
  `<message role="tool" tool="${tool}" index="1">`;
const SCHEMA_NOTE = 'The JSON data must match the following schema:';
const FIRST_THOUGHT = '<think>THINK1 about it.\n</think><response></response>';
const SECOND_TURN = '<think>THINK2 about it.\n</think><response>ANSWER2 done.</response></message>';

/** What each client's prompt must hold. */
const PROMPTS = {
  'ai-sdk-compatible': [
    '<think>I should call get_weather.</think>',
    `${calledWith('get_weather', 'city', 'Lima')}sunny`,
  ],
  'ai-sdk-openai': ['<message role="user">What is 2 + 3?</message><message role="assistant"><think>'],
  'anthropic-python': ['<message role="user">Hi</message><message role="assistant"><response>'],
  'claude-code': [
    `${FIRST_THOUGHT}${calledWith('Read', 'file_path', 'project/a.txt')}1\thello`,
    SECOND_TURN,
    'effort=high',
  ],
  codex: [
    FIRST_THOUGHT + calledWith('exec_command', 'cmd', 'cat a.txt'),
    SECOND_TURN,
    'message_user__request_user_input',
  ],
  'continue-cli': [`<think></think><response></response>${calledWith('Read', 'filepath', 'a.txt')}Content of a.txt`],
  'kimi-code': [FIRST_THOUGHT + calledWith('Read', 'path', 'a.txt'), SECOND_TURN],
  'langchain-js': [SCHEMA_NOTE, '"required":["capital"]'],
  litellm: [SCHEMA_NOTE, '"required":["capital"]'],
  'openai-python': [SCHEMA_NOTE, '"required":["capital"]'],
  opencode: [calledWith('read', 'filePath', 'project/a.txt'), '<think>THINK3 about it.\n</think>'],
  'qwen-code': [`${calledWith('read_file', 'file_path', 'project/a.txt')}hello\n</message>`],
};

// lm-eval's request needs real scores, and is in openai-client.test.ts.
test.each(Object.keys(CLIENTS).filter((name) => name !== 'lm-eval'))('%s is answered', async (name) => {
  const { route, body } = CLIENTS[name];
  const response = await send(name);
  expect(response.status).toBe(200);
  const data = body.stream ? await collect(eventsOf(response)) : [await response.json()];
  expect(data.map(TEXT_OF[/v1\/([\w/]+)/.exec(route)[1]]).join('')).toBe('Hello.');
  for (const expected of PROMPTS[name]) expect(server.engine.prompt).toContain(expected);
  expect(server.engine.prompt).not.toMatch(/web_search|billing|Placeholder/);
  expect(server.engine.last.grammar !== undefined).toBe('response_format' in body);
});

test('lm-eval finds the end token and tokenises through the server', async () => {
  const options = { headers: HEADERS };
  const { eos_token } = await (await fetch(`${server.url}/tokenizer_info`, options)).json();
  const encode = (prompt) => server.json('/tokenize', { prompt, add_special_tokens: false }, options);
  expect(await encode(eos_token)).toEqual({
    tokens: [tokenizer.specialIds.get('[EOS]')],
    count: 1,
    max_model_len: 8192,
  });
  const text = '\uFEFF こんにちは, world\r\n';
  expect(await server.json('/detokenize', { tokens: (await encode(text)).tokens }, options)).toEqual({ prompt: text });
  expect((await server.json('/detokenize', { tokens: [2048] }, options)).error.param).toBe('tokens');

  await (await send('kimi-code')).text();
  expect((await server.json('/tokenize', CLIENTS['kimi-code'].body, options)).tokens).toEqual(
    server.engine.last.promptIds,
  );
});
