import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { openQwenTokenizer } from '../../../gpu-worker/models/qwen/tokenizer.js';
import { yarnGain, yarnRotary } from '../../../gpu-worker/models/drafters/rotary.js';
import { bridgedHistory, TextBridge } from '../../../gpu-worker/models/qwen/text-bridge.js';
import { Tokenizer } from '../../../model/tokenizer.js';
import { K3_MINI, K3_ODD, readVectors } from '../../helpers/product.js';

const QWEN_END = 1023;
const k3 = Tokenizer.open(K3_MINI);
const qwen = await openQwenTokenizer(join(K3_ODD, '../qwen3-mini'));

/** What the bridge makes of a Qwen that writes `ids`, each with the given probability. */
function drafted(history, ids, { drafts = 63, probability = 1, leastChance = 0 } = {}) {
  const continuation = () => ids.map((id) => ({ id, logprob: Math.log(probability) }));
  return new TextBridge(k3, qwen).propose(history, { drafts, leastChance }, continuation);
}

test('Qwen’s tokenizer gives the ids of Transformers, and any text’s bytes back', () => {
  for (const { prompt, prompt_ids } of readVectors('qwen3-mini')) expect(qwen.encode(prompt)).toEqual(prompt_ids);
  fc.assert(
    fc.property(fc.string({ unit: 'binary' }), (text) => {
      expect(Buffer.concat(qwen.encode(text).map((id) => qwen.tokenBytes(id))).toString()).toBe(text.normalize('NFC'));
    }),
    { seed: 1 },
  );
  expect([qwen.tokenBytes(QWEN_END), qwen.tokenBytes(5000)]).toEqual([undefined, undefined]);
});

test('drafts are K3’s own tokens, less a last word that may be unfinished', () => {
  const history = k3.encode('The capital of France is', false);
  const rest = k3.encode(' Paris. The capital of', false);
  const written = qwen.encode(' Paris. The capital of');
  expect(drafted(history, written).ids).toEqual(rest.slice(0, -1));
  expect(drafted(history, [...written, QWEN_END, ...written]).ids).toEqual(rest);
  expect(drafted(history, written, { drafts: 2 }).ids).toEqual(rest.slice(0, 2));
  const { confidences } = drafted(history, [...written, QWEN_END], { probability: 0.9 });
  expect(confidences.reduce((a, b) => a * b)).toBeCloseTo(0.9 ** written.length);
  expect(drafted(history, written, { probability: 0.3, leastChance: 0.5 }).ids).toEqual([]);
});

test('wherever K3’s history ends, the drafts spell what Qwen wrote or the round is skipped', () => {
  const text = fc.string({
    unit: fc.constantFrom(' cap', 'ital', ' the', 'é', '漢', '😀', ' ', '1', '<|sep|>'),
    minLength: 1,
    maxLength: 6,
  });
  fc.assert(
    fc.property(text, text, fc.nat(2), (before, after, cut) => {
      // Byte by byte, which is not how K3's tokenizer would split it.
      const history = Array.from(before).flatMap((character) => k3.encode(character, false));
      history.length = Math.max(1, history.length - cut);
      const isInsideCharacter = k3.decode(history).endsWith('\ufffd');
      expect(k3.decode(drafted(history, [...qwen.encode(after), QWEN_END]).ids)).toBe(isInsideCharacter ? '' : after);
    }),
    { seed: 2 },
  );
});

test('the bridged history is bounded, and its start seldom moves', () => {
  const ids = Array.from({ length: 3000 }, (_, at) => at);
  const windows = ids.map((at) => bridgedHistory(ids.slice(0, at + 1)));
  expect(Math.max(...windows.map(({ length }) => length))).toBe(1024);
  expect([...new Set(windows.map(([first]) => first))]).toEqual([0, 512, 1024, 1536, 2048]);
});

test('YaRN at the released DSpark’s settings', () => {
  const yarn = {
    rope_theta: 50000,
    factor: 32,
    original_max_position_embeddings: 32768,
    beta_fast: 32,
    beta_slow: 1,
    mscale: 1,
    mscale_all_dim: 1,
  };
  const { frequencies, gain } = yarnRotary(64, yarn);
  expect([1, 16, 25, 31].map((pair) => Number(frequencies[pair].toPrecision(6)))).toEqual([
    0.713111, 4.07828e-3, 2.5447e-5, 8.76441e-7,
  ]);
  expect([gain, yarnGain(yarn, 1)]).toEqual([1, expect.closeTo(1.3465736, 6)]);
});
