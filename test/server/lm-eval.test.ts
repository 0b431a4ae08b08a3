// Generation requests as lm-eval makes them from its own tasks. Its scoring request is in openai-client.test.ts.
import { beforeAll, expect, test } from '@jest/globals';
import { NO_MEMO, user } from '../helpers/server.js';
import { startScripted } from './scripted-server.js';

const SENT = { model: 'deltafin-kimi-k3', max_tokens: 256, temperature: 0, stop: ['\n\n', '[EOS]'], seed: 1234 };

let server;
beforeAll(async () => (server = await startScripted(NO_MEMO)));

test.each([
  ['/v1/completions', { prompt: [[300, 301]] }],
  ['/v1/chat/completions', { messages: [user('Hi')] }],
])('%s takes the generation arguments that a task passes on', async (route, input) => {
  const answer = await server.json(route, { ...SENT, ...input, max_new_tokens: 2, num_beams: 1 });
  expect(answer).toMatchObject({ choices: [{ finish_reason: 'length' }], usage: { completion_tokens: 2 } });
  expect((await server.json(route, { ...SENT, ...input, num_beams: 10 })).error.param).toBe('num_beams');
});
