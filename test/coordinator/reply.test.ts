import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { stopWatch, streamReply } from '../../coordinator/reply.js';
import { StopStrings } from '../../coordinator/stop-strings.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { K3_MINI, readVectors } from '../helpers/product.js';

const tokenizer = Tokenizer.open(K3_MINI);
const CHAT = { format: 'chat', thinking: true };

/** Replies to `text` as if the model had written it, and counts the tokens that were taken. */
async function reply(text, options) {
  const ids = typeof text === 'string' ? tokenizer.encode(text, true) : text;
  let taken = 0;
  function* generation() {
    for (const id of ids) {
      const finish = tokenizer.stopIds.includes(id) ? 'stop' : 'length';
      yield ++taken === ids.length ? { id, finish } : { id };
    }
  }
  const items = [];
  for await (const item of streamReply(generation(), tokenizer, options)) items.push(item);
  expect(items).toHaveLength(taken);
  expect(items.slice(0, -1).filter((item) => item.finishReason)).toEqual([]);
  const joined = (field) => items.map((item) => item[field]).join('');
  const calls = items.flatMap((item) => item.toolCalls.map((call) => call.arguments));
  const left = ids.length - taken;
  return { content: joined('content'), reasoning: joined('reasoning'), calls, finish: items.at(-1).finishReason, left };
}

test('a stop token gives no text, and held-back text comes with the last item', async () => {
  expect(await reply('One two[EOS]', { format: 'text', stop: ['twofold'] })).toMatchObject({
    content: 'One two',
    finish: 'stop',
  });
  const halfAnEmoji = tokenizer.encode('a🌸', false).slice(0, -1);
  expect(await reply(halfAnEmoji, { format: 'text' })).toMatchObject({ content: 'a\uFFFD', finish: 'length' });
});

test('a stop string ends the generation, and is not looked for in the reasoning', async () => {
  const result = await reply('one, two<|close|>think<|sep|><|open|>response<|sep|>three, four five six', {
    ...CHAT,
    stop: [', '],
  });
  expect(result).toMatchObject({ reasoning: 'one, two', content: 'three', finish: 'stop' });
  expect(result.left).toBeGreaterThan(0);
});

test.each([
  ['the think element', 'Hm.<|open|>response<|sep|>🌸<|close|>response<|sep|><|close|>message<|sep|><|end_of_msg|>'],
  ['a separator', 'Hm.<|close|>think<|open|>response<|sep|>🌸<|end_of_msg|>'],
])('no marker reaches the client when the model does not close %s', async (_, text) => {
  expect(await reply(text, CHAT)).toMatchObject({ reasoning: 'Hm.', content: '🌸', finish: 'stop' });
});

test('a model that runs on past its closed message is stopped', async () => {
  const result = await reply('Hi<|close|>response<|sep|><|close|>message<|sep|> and on and on', { format: 'chat' });
  expect(result).toMatchObject({ content: 'Hi', finish: 'stop' });
  expect(result.left).toBeGreaterThan(0);
});

test('singleToolCall ends the reply at the first call', async () => {
  const { greedy_ids } = readVectors('k3-mini').find(({ name }) => name === 'two tool calls');
  expect((await reply(greedy_ids, CHAT)).calls).toEqual(['{"city":"Oslo"}', '{"city":"Lima"}']);
  expect(await reply(greedy_ids, { ...CHAT, singleToolCall: true })).toMatchObject({
    calls: ['{"city":"Oslo"}'],
    finish: 'tool_calls',
  });
});

test('however text is split, what is shown ends where the first complete stop string starts', () => {
  const text = (maxLength) => fc.string({ unit: fc.constantFrom('a', 'b', '🌸'), maxLength });
  const property = fc.property(
    fc.array(text(3), { minLength: 1 }),
    fc.array(text(4), { maxLength: 3 }),
    (pieces, stops) => {
      const cutter = new StopStrings(stops);
      let [seen, shown] = ['', ''];
      for (const [index, piece] of pieces.entries()) {
        seen += piece;
        const visible = cutter.push(piece, index === pieces.length - 1);
        expect(visible.isWellFormed()).toBe(true);
        shown += visible;
        const starts = stops.filter((stop) => stop && seen.includes(stop)).map((stop) => seen.indexOf(stop));
        expect(cutter.stopped).toBe(starts.length > 0);
        if (cutter.stopped) return expect(shown).toBe(seen.slice(0, Math.min(...starts)));
      }
      expect(shown).toBe(seen);
    },
  );
  fc.assert(property, { seed: 4, numRuns: 500 });
});

test('an answer written inside `think` is the content too, and a thought that is cut short is not', async () => {
  const closed = 'Lima.<|close|>response<|sep|><|close|>message<|sep|><|end_of_msg|>';
  expect(await reply(closed, CHAT)).toMatchObject({ reasoning: 'Lima.', content: 'Lima.', finish: 'stop' });
  expect(await reply('Lima.', CHAT)).toMatchObject({ reasoning: 'Lima.', content: '', finish: 'length' });
});

test('a stop watch ends where the reply does, and withholds the tokens from the stop string’s start on', () => {
  const watch = stopWatch(tokenizer, { format: 'text', stop: [' of Peru', 'apital city'] });
  const ids = ['The', ' capital', ' of', ' Peru'].flatMap((word) => tokenizer.encode(word, false));
  expect(ids.map((id) => watch(id))).toEqual([0, 1, 1, 2, 3, 4].map((withheld, at) => ({ withheld, ends: at === 5 })));
  expect(stopWatch(tokenizer, CHAT)).toBeUndefined();
});
