// Kimi K3.1's config, tensors, release and chat format, and what keeps its files apart from K3's.
import { createHash } from 'node:crypto';
import { copyFileSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { encodeChat, renderChat } from '../../model/chat/index.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { parseConfig } from '../../model/config.js';
import { familyAt } from '../../model/family.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { isShard } from '../../setup/install/manifest.js';
import { K31_CONFIG, K31_FILES } from '../../setup/releases/kimi-k31.js';
import { isExpert, mapShard, releaseHeader } from '../../setup/releases/shard-map.js';
import { copyModel } from '../helpers/engine.js';
import { K3_DATA, K3_MINI, K3_ODD, readVectors, scratchFolder, testWithK3Data } from '../helpers/product.js';
import { k31Odd, k31OddAsReleased, OVERLAY } from './models.js';

const json = () => JSON.parse(readFileSync(join(OVERLAY, 'config.json'), 'utf8'));

test('the config gives the indexer’s shape, and what would be computed wrongly is refused', () => {
  expect(parseConfig(json()).indexer).toEqual({ heads: 13, size: 32, keep: 8 });
  const withIndexer = (changes) => {
    const config = json();
    Object.assign(config.text_config.dsa_config, changes);
    return () => parseConfig(config);
  };
  for (const field of Object.keys(json().text_config.dsa_config))
    expect(withIndexer({ [field]: undefined })).toThrow(field);
  for (const change of [
    { index_rope_dim: 64 },
    { index_k_norm_type: 'rmsnorm' },
    { index_topk_freq: 2 },
    { dsa_layers: [3, 6] },
  ]) {
    expect(withIndexer(change)).toThrow(new RegExp(`${Object.keys(change)[0]}.*unsupported`));
  }
  expect(() => parseConfig({ ...json(), model_type: 'kimi_k3' })).toThrow('kimi_k3 cannot have text_config.dsa_config');
  const dense = { ...json(), text_config: { ...json().text_config, dsa_config: undefined } };
  expect(() => parseConfig(dense)).toThrow('kimi_k31 needs text_config.dsa_config');
});

test('a model has one identity however it is sharded, and it is not that of K3 with the same weights', async () => {
  const roots = [k31Odd(), await k31OddAsReleased(), K3_ODD];
  const [overlaid, released, k3] = await Promise.all(roots.map(async (root) => (await openCheckpoint(root)).identity));
  expect(released).toBe(overlaid);
  expect(k3).not.toBe(overlaid);
  expect([...roots, scratchFolder(), '/no/such/folder'].map(familyAt)).toEqual([
    'k3.1',
    'k3.1',
    'k3',
    undefined,
    undefined,
  ]);
});

test('one model’s config is refused over the other’s shards', async () => {
  const underK3 = await k31OddAsReleased();
  copyFileSync(join(K3_ODD, 'config.json'), join(underK3, 'config.json'));
  await expect(openCheckpoint(underK3)).rejects.toThrow(/is Kimi K3.1's, but config.json is Kimi K3's/);
  const withoutIndexers = k31Odd();
  rmSync(join(withoutIndexers, 'model-indexer.safetensors'));
  await expect(openCheckpoint(withoutIndexers)).rejects.toThrow(/indexer.*is missing from .*model-indexer.safetensors/);
});

test('an unnumbered file that the index does not name is no shard', async () => {
  const root = copyModel(K3_ODD);
  copyFileSync(join(OVERLAY, 'model-indexer.safetensors'), join(root, 'stray.safetensors'));
  expect((await openCheckpoint(root)).identity).toBe((await openCheckpoint(K3_ODD)).identity);
});

test('the recorded shards have the published sizes, and their headers fill them', () => {
  const shards = K31_FILES.filter(isShard);
  expect(shards.reduce((total, { bytes }) => total + bytes, 0)).toBe(1_561_293_160_568);
  for (const [layer, bytes, expertsOffset] of [
    [3, 16_582_379_656, 860_031_112],
    [11, 16_582_385_056, 860_036_512],
  ]) {
    const parts = mapShard('.', K31_CONFIG, shards[layer], releaseHeader(K31_CONFIG, shards[layer].name));
    expect([shards[layer].bytes, parts.find(isExpert).offset]).toEqual([bytes, expertsOffset]);
  }
});

testWithK3Data('the recorded config is the release’s', () => {
  const bytes = readFileSync(join(K3_DATA, 'k31-config.json'));
  expect(parseConfig(JSON.parse(bytes))).toStrictEqual(K31_CONFIG);
  expect(K31_FILES[0]).toEqual({
    name: 'config.json',
    bytes: bytes.length,
    hash: createHash('sha256').update(bytes).digest('hex'),
  });
});

describe('the chat format', () => {
  // k3-mini's tokenizer has words, so a cut through one shows.
  const root = copyModel(K3_MINI);
  copyFileSync(join(OVERLAY, 'config.json'), join(root, 'config.json'));
  const [k3, k31] = [Tokenizer.open(K3_MINI), Tokenizer.open(root)];
  const idsOf = (tokenizer, request) => encodeChat(tokenizer, renderChat(request)).ids;

  test('joins the text parts of a content, where K3 encodes each alone', () => {
    const call = { id: 'a', type: 'function', function: { name: 'add', arguments: '{}' } };
    const chat = (content) =>
      JSON.stringify({
        messages: [
          { role: 'user', content },
          { role: 'assistant', content, tool_calls: [call] },
          { role: 'tool', tool_call_id: 'a', content },
        ],
      });
    const [parts, whole] = [chat(['the cap', '', 'ital'].map((text) => ({ type: 'text', text }))), chat('the capital')];
    expect(idsOf(k31, parts)).toEqual(idsOf(k3, whole));
    expect(idsOf(k3, parts)).not.toEqual(idsOf(k3, whole));
  });

  test('is K3’s for every request whose contents are strings', () => {
    const requests = readVectors('chat').filter(
      (vector) => vector.segments && !/"content": ?\[/.test(vector.request_json),
    );
    expect(requests.length).toBeGreaterThan(20);
    for (const { request_json: request } of requests) expect(idsOf(k31, request)).toEqual(idsOf(k3, request));
  });
});
