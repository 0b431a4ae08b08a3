import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { expertChunks } from '../../bench/synth/weights.js';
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
