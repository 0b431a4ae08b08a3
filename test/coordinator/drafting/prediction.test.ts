// The usage that a chat request with a `prediction` reports.
import { beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { acceptedTokens } from '../../../server/answers/prediction.js';
import { collect, user } from '../../helpers/server.js';
import { eventsOf, startScripted, tokenizer, turn } from '../../server/scripted-server.js';

const CHAT = '/v1/chat/completions';
const ANSWER = 'The three largest moons of Saturn are Titan, Rhea and Iapetus.';
const tokensIn = (text) => tokenizer.encode(text, false).length;
const requestOf = (content, more) => ({ messages: [user('Hi')], prediction: { type: 'content', content }, ...more });

let server;
beforeAll(async () => {
  server = await startScripted([]);
  server.engine.script = turn(ANSWER, [], 'Or Mars, with Phobos?');
});

test.each([
  [ANSWER, 0],
  [ANSWER.replace(' Saturn', ' Mars'), tokensIn(' Mars')],
  ['Or Mars, with Phobos?', tokensIn('Or Mars, with Phobos?')],
])('usage counts the tokens of %j that the answer has and lacks', async (content, rejected) => {
  const accepted = tokensIn(content) - rejected;
  const { usage } = await server.json(CHAT, requestOf(content));
  const counts = (n) => ({ accepted_prediction_tokens: n * accepted, rejected_prediction_tokens: n * rejected });
  expect(usage.completion_tokens_details).toMatchObject(counts(1));
  const streamed = requestOf([{ type: 'text', text: content }], {
    n: 2,
    stream: true,
    stream_options: { include_usage: true },
  });
  const chunks = await collect(eventsOf(server.post(CHAT, streamed)));
  expect(chunks.at(-1).usage.completion_tokens_details).toMatchObject(counts(2));

  const plain = (await server.json(CHAT, { messages: [user('Hi')] })).usage;
  expect(plain.completion_tokens).toBe(usage.completion_tokens);
  expect(Object.keys(plain.completion_tokens_details)).toEqual(['reasoning_tokens']);
});

test('a whole copy is accepted, and never more than either text has', () => {
  const text = fc.array(fc.nat(3));
  fc.assert(
    fc.property(text, text, (prediction, answer) => {
      expect(acceptedTokens(prediction, prediction)).toBe(prediction.length);
      expect(acceptedTokens(prediction, answer)).toBeLessThanOrEqual(Math.min(prediction.length, answer.length));
    }),
    { seed: 1 },
  );
});
