// Images through the three APIs.
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { readJournal } from '../../server/stored-responses/journal.js';
import { scratchFolder } from '../helpers/product.js';
import { MODEL, startServer, until, user } from '../helpers/server.js';
import { dataUrl, vectorNamed } from './helpers.js';

const [ITALY, SWEDEN] = ['flag-italy.jpg', 'flag-sweden.webp'].map(dataUrl);
const stateDir = scratchFolder();
let server;
beforeAll(
  async () => (server = await startServer(['--state-dir', stateDir, '--reasoning-effort', 'none', '--context', '256'])),
);
afterAll(() => server.stop());

async function post(path, body) {
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(server.url + path, {
    method: 'POST',
    headers,
    body: JSON.stringify({ model: MODEL, ...body }),
  });
  return { ...(await response.json()), httpStatus: response.status };
}

const asking = (type, image) => [{ type, text: 'What is the capital of ' }, image, { type, text: '?' }];
const chatImage = (url) => ({ type: 'image_url', image_url: { url } });
const responsesImage = (url) => ({ type: 'input_image', image_url: url, detail: 'auto' });
const messagesImage = (url) => ({
  type: 'image',
  source: { type: 'base64', media_type: 'image/png', data: url.split(',')[1] },
});
const chat = (url) =>
  post('/v1/chat/completions', { messages: [user(asking('text', chatImage(url)))], temperature: 0 });
const PROMPT_TOKENS = vectorNamed('flag of Italy').prompt_ids.length;

test('each API shows the model the image, and counts its tokens', async () => {
  expect(await chat(ITALY)).toMatchObject({
    choices: [{ message: { content: expect.stringContaining('Rome') } }],
    usage: { prompt_tokens: PROMPT_TOKENS },
  });
  const input = [user(asking('input_text', responsesImage(ITALY)))];
  const response = await post('/v1/responses', { input, temperature: 0 });
  expect(response.output.at(-1).content[0].text).toContain('Rome');
  const messages = [user(asking('text', messagesImage(ITALY)))];
  expect((await post('/v1/messages', { messages, max_tokens: 30, temperature: 0 })).content.at(-1).text).toContain(
    'Rome',
  );
  expect((await post('/v1/messages/count_tokens', { messages })).input_tokens).toBe(PROMPT_TOKENS);

  const next = await post('/v1/responses', {
    previous_response_id: response.id,
    input: 'Hello',
    max_output_tokens: 16,
  });
  expect(next.usage.input_tokens_details.cached_tokens).toBeGreaterThan(PROMPT_TOKENS);
});

test('an image in a tool result makes the same prompt in each API', async () => {
  const call = { id: 'c', type: 'function', function: { name: 'look', arguments: '{}' } };
  const { tokens } = await post('/tokenize', {
    messages: [
      user('Look.'),
      { role: 'assistant', tool_calls: [call] },
      { role: 'tool', tool_call_id: 'c', content: [chatImage(ITALY)] },
    ],
  });
  expect(tokens.filter((id) => id === 1813)).toHaveLength(4);
  const input = [
    user('Look.'),
    { type: 'function_call', call_id: 'c', name: 'look', arguments: '{}' },
    { type: 'function_call_output', call_id: 'c', output: [responsesImage(ITALY)] },
  ];
  const messages = [
    user('Look.'),
    { role: 'assistant', content: [{ type: 'tool_use', id: 'c', name: 'look', input: {} }] },
    user([{ type: 'tool_result', tool_use_id: 'c', content: [messagesImage(ITALY)] }]),
  ];
  const counts = [
    await post('/v1/responses/input_tokens', { input }),
    await post('/v1/messages/count_tokens', { messages }),
  ];
  expect(counts.map(({ input_tokens }) => input_tokens)).toEqual([tokens.length, tokens.length]);
});

test('neither the memo nor a saved state mistakes a picture for another of its size', async () => {
  const { default: sharp } = await import('sharp');
  const answers = [];
  for (const url of [ITALY, SWEDEN]) {
    const file = await sharp(Buffer.from(url.split(',')[1], 'base64'))
      .resize(150, 100, { fit: 'fill' })
      .png()
      .toBuffer();
    answers.push((await chat(`data:image/png;base64,${file.toString('base64')}`)).choices[0].message.content);
  }
  expect(answers).toEqual([expect.stringContaining('Rome'), expect.stringContaining('Stockholm')]);
});

test('a background response keeps its pixels, so that it can go on after a restart', async () => {
  const { id } = await post('/v1/responses', {
    input: [user([responsesImage(SWEDEN)])],
    background: true,
    max_output_tokens: 16,
  });
  const findFile = () =>
    readdirSync(stateDir, { recursive: true }).find((name) => name.includes(id.slice('resp_'.length)));
  await until(() => findFile() && readFileSync(join(stateDir, findFile()), 'utf8').endsWith('\n'));
  const text = readFileSync(join(stateDir, findFile()), 'utf8');
  const [{ pixels }] = readJournal(text.slice(0, text.indexOf('\n'))).resumption.work.prompts[0].images;
  expect(createHash('sha256').update(pixels).digest('hex')).toBe(vectorNamed('flag of Sweden').images[0].pixels_sha256);
});

test('an address, a damaged file and too many tokens get a 400 that names the part', async () => {
  const refusal = (param, message) => ({ httpStatus: 400, error: { param, message: expect.stringMatching(message) } });
  expect(await chat(`${server.url}/healthz`)).toMatchObject(refusal('messages[0].content[1]', /must be a data URL/));
  expect(await post('/v1/responses', { input: [user([responsesImage(ITALY.slice(0, 4000))])] })).toMatchObject(
    refusal('input[0].content[0]', /is damaged or cut short/),
  );
  const linked = { type: 'image', source: { type: 'url', url: `${server.url}/healthz` } };
  expect((await post('/v1/messages', { messages: [user([linked])], max_tokens: 1 })).error.message).toMatch(
    /^messages\[0]\.content\[0] must be a data URL/,
  );
  const many = { messages: [user(Array(30).fill(chatImage(ITALY)))] };
  expect(await post('/v1/chat/completions', many)).toMatchObject(refusal('messages', /maximum context length/));
});
