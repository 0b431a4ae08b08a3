import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { bf16Chunks, expertChunks } from '../../bench/synth/weights.js';
import { realConfigJson, writeSyntheticCheckpoint } from '../../bench/synth/checkpoint.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { parseConfig, readConfig } from '../../model/config.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { copyModel } from '../helpers/engine.js';
import { bytesOf } from '../helpers/model.js';
import { deltafin, K3_DATA, K3_ODD, scratchFolder, testWithK3Data } from '../helpers/product.js';

const SMALL = {
  layers: 2,
  experts: 11,
  vocab: 2048,
  narrow: true,
  overrides: { routed_expert_hidden_size: 64, moe_intermediate_size: 32 },
};

testWithK3Data('at full depth the config is the release’s', () => {
  expect(parseConfig(realConfigJson({ layers: 93, experts: 896 }))).toEqual(readConfig(K3_DATA));
});

test('a synthetic checkpoint opens, with its tokenizer, and follows its seed', async () => {
  const out = scratchFolder();
  const identityAfter = async (options) => {
    await writeSyntheticCheckpoint({ ...SMALL, out, ...options });
    return (await openCheckpoint(out)).identity;
  };
  const first = await identityAfter({});
  expect(await identityAfter({ seed: 1 })).not.toBe(first);
  expect(await identityAfter({ layers: 5 })).not.toBe(first);
  expect(await identityAfter({})).toBe(first);

  const { config, spine, locateExpert } = await openCheckpoint(out);
  expect(config.attention).toEqual(['kda', 'mla']);
  const expert = Buffer.concat([...expertChunks(config, 1, 10, 0)]);
  expect(expert.equals(bytesOf({ ...locateExpert(1, 10), bytes: expert.length }))).toBe(true);
  const head = new Float32Array(
    Uint32Array.from(new Uint16Array(bytesOf(spine.get('lm_head.weight')).buffer), (code) => code << 16).buffer,
  );
  expect(head.reduce((total, weight) => total + weight ** 2, 0) / 2048).toBeCloseTo(1, 0);

  const tokenizer = Tokenizer.open(out);
  expect([tokenizer.size, tokenizer.stopIds]).toEqual([2048, [1793, 1794]]);
  expect(tokenizer.encode('be at', false).map((id) => tokenizer.decode([id]))).toEqual(['be', ' at']);
});

test('the folder is made with its parents, or refused in words', async () => {
  const out = join(scratchFolder(), 'a/b/c');
  await writeSyntheticCheckpoint({ ...SMALL, out });
  await expect(writeSyntheticCheckpoint({ ...SMALL, out: join(out, 'config.json/d') })).rejects.toThrow(
    /^cannot create .* not a folder$/,
  );
});

test('bench synth never writes over another model', async () => {
  const out = copyModel(K3_ODD);
  const { code, stderr } = await deltafin(['bench', 'synth', '--out', out, '--layers', '2', '--experts', '1']);
  expect([code, stderr]).toEqual([1, `deltafin: ${out} holds other files; give a new or empty folder\n`]);
  expect(readdirSync(out)).toEqual(readdirSync(K3_ODD));
});

function shares(symbols, kinds) {
  const counts = new Float64Array(kinds);
  for (let at = 0; at < symbols.length; at++) counts[symbols[at]]++;
  return [...counts].map((count) => count / symbols.length);
}
const entropy = (symbols, kinds) => shares(symbols, kinds).reduce((bits, p) => bits - (p && p * Math.log2(p)), 0);

test.each([7168, 12288, 1536])('a synthetic matrix of %i columns has the entropy of the real spine', (cols) => {
  const bytes = Buffer.concat([...bf16Chunks('q_proj.weight', { dtype: 'BF16', shape: [64, cols] }, 0)]);
  const codes = new Uint16Array(bytes.buffer, bytes.byteOffset, bytes.length / 2);
  // The real spine has 65.8%.
  expect(entropy(codes, 65536) / 16).toBeGreaterThan(0.652);
  expect(entropy(codes, 65536) / 16).toBeLessThan(0.661);
  const exponents = shares(
    codes.map((code) => (code >> 7) & 255),
    256,
  );
  const inSeven = exponents.map((_, first) => exponents.slice(first, first + 7).reduce((a, b) => a + b));
  expect(Math.abs(Math.max(...inSeven) - 0.975)).toBeLessThan(0.01);
});

test('a synthetic expert has the entropy, the magnitudes and the scales of a real one', () => {
  const config = parseConfig(realConfigJson({ ...SMALL, overrides: { moe_intermediate_size: 512 } }));
  const [weights, scales] = expertChunks(config, 1, 0, 0);
  expect(entropy(weights, 256)).toBeCloseTo(7.5, 1);
  const magnitudes = shares(
    weights.map((byte) => byte & 7),
    8,
  );
  for (const [code, percent] of [11.6, 22.2, 19.2, 15.2, 15.4, 10.4, 5.0, 1.0].entries()) {
    expect(100 * magnitudes[code]).toBeCloseTo(percent, 0);
  }
  const { 120: lower, 121: usual } = shares(scales, 256);
  expect(Math.abs(usual - 0.85)).toBeLessThan(0.015);
  expect(Math.abs(lower - 0.14)).toBeLessThan(0.015);
});
