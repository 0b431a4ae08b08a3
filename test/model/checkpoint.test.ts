import {
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { openCheckpoint } from '../../model/checkpoint.js';
import { parseConfig, readConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { parseSafetensorsHeader } from '../../model/safetensors.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { copyModel } from '../helpers/engine.js';
import { bytesOf, editHeader, editJson, residentCopy } from '../helpers/model.js';
import { K3_DATA, K3_MINI, K3_ODD, scratchFolder, startNode, testWithK3Data } from '../helpers/product.js';

const odd = await openCheckpoint(K3_ODD);
const SHARD = 'model-00002-of-000008.safetensors';
const LAYER = 'language_model.model.layers.1.';
const LFS_POINTER = 'version https://git-lfs.github.com/spec/v1\noid sha256:26a3\nsize 16990911504\n';

describe('layouts', () => {
  test('a folder of shards', () => {
    expect(odd.config).toMatchObject({ hidden: 96, attention: ['kda', 'kda', 'mla', 'kda', 'kda', 'mla', 'mla'] });
    expect(odd.spine.get('lm_head.weight')).toMatchObject({ dtype: 'BF16', shape: [512, 96], bytes: 98304 });
    // Experts lie in the string order of their ids, so number 9 ends the file.
    expect(odd.locateExpert(1, 9)).toEqual({
      file: join(K3_ODD, SHARD),
      offset: statSync(join(K3_ODD, SHARD)).size - 3264,
    });
    expect([odd.locateExpert(0, 0), odd.locateExpert(1, 37), odd.locateExpert(7, 0)]).toEqual([
      undefined,
      undefined,
      undefined,
    ]);
  });

  test('identities are stored by users, so they never change', async () => {
    expect([odd.identity, odd.isMiniature]).toEqual(['1fc9f5dbaabcd9a01d2cfc52483b82a9', false]);
    expect((await openCheckpoint(copyModel(K3_MINI))).isMiniature).toBe(true);
  });

  test('a Hugging Face cache entry, by its snapshot or its own folder', async () => {
    const entry = join(scratchFolder(), 'models--owner--name');
    cpSync(K3_ODD, join(entry, 'blobs'), { recursive: true });
    for (const folder of ['refs', 'snapshots/full', 'snapshots/later'])
      mkdirSync(join(entry, folder), { recursive: true });
    for (const name of readdirSync(K3_ODD)) symlinkSync(`../../blobs/${name}`, join(entry, 'snapshots/full', name));
    symlinkSync('../../blobs/config.json', join(entry, 'snapshots/later/config.json'));
    writeFileSync(join(entry, 'refs/main'), 'later');
    const root = join(entry, 'snapshots/full');
    for (const given of [entry, root])
      expect(await openCheckpoint(given)).toMatchObject({ root, identity: odd.identity });
    expect(Tokenizer.open(entry).size).toBe(512);
    rmSync(join(entry, 'blobs', SHARD));
    await expect(openCheckpoint(entry)).rejects.toThrow(`${SHARD} is a link to a missing file`);
  });

  test('an install with one file per tensor', async () => {
    const root = residentCopy(odd);
    const resident = await openCheckpoint(root);
    expect([resident.identity, resident.locateExpert(1, 0), Tokenizer.open(root).size]).toEqual([
      odd.identity,
      undefined,
      512,
    ]);
    const { file } = resident.spine.get('model.norm.weight');
    expect(bytesOf(resident.spine.get('model.norm.weight'))).toEqual(bytesOf(odd.spine.get('model.norm.weight')));
    truncateSync(file, 10);
    await expect(openCheckpoint(root)).rejects.toThrow(
      'model.norm.weight has 10 bytes, where config.json calls for 192',
    );
  });

  test('with no index, and among the files that macOS leaves', async () => {
    const root = copyModel(K3_ODD);
    rmSync(join(root, 'model.safetensors.index.json'));
    writeFileSync(join(root, `._${SHARD}`), 'x');
    expect((await openCheckpoint(root)).identity).toBe(odd.identity);
    rmSync(join(root, SHARD));
    await expect(openCheckpoint(root)).rejects.toThrow(`${SHARD} is missing`);
  });

  // In a process of its own, since jest's sandbox is slow at half a million tensors.
  testWithK3Data('the release, on sparse files, with one vision shard missing and one a pointer', async () => {
    const root = scratchFolder();
    writeFileSync(join(root, 'model-00095-of-000096.safetensors'), LFS_POINTER);
    const built = (module) => JSON.stringify(new URL(`../../dist/${module}`, import.meta.url).href);
    const script = `
      import { cpSync } from 'node:fs';
      import { writeSparseRelease } from ${built('bench/synth/sparse.js')};
      import { openCheckpoint } from ${built('model/checkpoint.js')};
      const [, root, config] = process.argv;
      await writeSparseRelease(root);
      cpSync(config, root + '/config.json');
      const { spine, locateExpert } = await openCheckpoint(root);
      console.log(JSON.stringify({ names: [...spine.keys()], firsts: Array.from({ length: 94 }, (_, layer) => locateExpert(layer, 0)?.offset) }));`;
    const { stdout, stderr } = await startNode([
      '--input-type=module',
      '-e',
      script,
      root,
      join(K3_DATA, 'config.json'),
    ]).exited;
    expect(stderr).toBe('');
    const { names, firsts } = JSON.parse(stdout);
    const shards = JSON.parse(readFileSync(join(K3_DATA, 'shards.json'), 'utf8')).slice(0, 94);
    expect(shards.map(({ file }) => statSync(join(root, file)).size)).toEqual(shards.map(({ size }) => size));
    expect(firsts).toEqual(shards.map(({ expertsOffset }) => expertsOffset));
    const index = gunzipSync(readFileSync(join(K3_DATA, 'model.safetensors.index.json.gz'))).toString();
    expect(names.sort()).toEqual(index.match(/(?<="language_model\.)(?![^"]*\.experts\.)[^"]+/g).sort());
  });
});

describe('refusals', () => {
  const overwrite = ({ file, offset }, at, bytes) => {
    const content = readFileSync(file);
    content.set(bytes, offset + at);
    writeFileSync(file, content);
  };
  const EXPERT = `${LAYER}block_sparse_moe.experts.3.`;

  test.each([
    [`${SHARD} is missing; download it`, (shard) => rmSync(shard)],
    [`${SHARD} is truncated: it has 700000 bytes of 737900`, (shard) => truncateSync(shard, 700_000)],
    [`${SHARD} is truncated: it has 100 bytes`, (shard) => truncateSync(shard, 100)],
    [`${SHARD} is truncated`, (shard) => truncateSync(shard, 0)],
    [`${SHARD} is a Git LFS pointer`, (shard) => writeFileSync(shard, LFS_POINTER)],
    [`${SHARD} is not a valid safetensors file`, (shard) => writeFileSync(shard, '<html>Not found</html>')],
    [
      'is BF16 of shape [96, 384], but config.json calls for BF16 of shape [384, 96]',
      (shard) => editHeader(shard, (header) => header[`${LAYER}self_attn.q_proj.weight`].shape.reverse()),
    ],
    [
      'is F16 of shape',
      (shard) => editHeader(shard, (header) => (header[`${LAYER}mlp_res_norm.weight`].dtype = 'F16')),
    ],
    [
      'does not match its shape',
      (shard) => editHeader(shard, (header) => header[`${LAYER}mlp_res_norm.weight`].data_offsets[1]--),
    ],
    [
      'dt_bias, which config.json calls for, is missing',
      (shard) => editHeader(shard, (header) => delete header[`${LAYER}self_attn.dt_bias`]),
    ],
    [
      'experts.3.w1.weight_packed, which config.json calls for',
      (shard) => editHeader(shard, (header) => delete header[`${EXPERT}w1.weight_packed`]),
    ],
    [
      'experts.3 are not contiguous',
      (shard) =>
        editHeader(shard, (header) => (header[`${EXPERT}w3.weight_scale`] = header[`${EXPERT}w1.weight_scale`])),
    ],
    [
      'A_log has non-zero values after its 3 heads',
      (file) => overwrite({ ...odd.spine.get('model.layers.1.self_attn.A_log'), file }, 14, [128]),
    ],
    ['the shards of two checkpoints', (shard) => cpSync(shard, shard.replace('000008', '000009'))],
    ['has no config.json', (shard) => rmSync(join(shard, '../config.json'))],
    ['does not exist', (shard) => rmSync(join(shard, '..'), { recursive: true })],
  ])('%s', async (message, damage) => {
    const root = copyModel(K3_ODD);
    damage(join(root, SHARD));
    const error = await openCheckpoint(root).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(UserError);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain('\n');
  });

  test.each([
    ['model_type is "kimi_k25": unsupported', (config) => (config.model_type = 'kimi_k25')],
    ['hidden_act is "silu": unsupported', ({ text_config }) => (text_config.hidden_act = 'silu')],
    ['num_expert_group is 8: unsupported', ({ text_config }) => (text_config.num_expert_group = 8)],
    ['quantization_config.format is "nvfp4"', ({ text_config }) => (text_config.quantization_config.format = 'nvfp4')],
    ['text_config.kv_lora_rank is missing', ({ text_config }) => delete text_config.kv_lora_rank],
    [
      'hidden_size is 100: unsupported; it must be a multiple of 16',
      ({ text_config }) => (text_config.hidden_size = 100),
    ],
    ['head_dim is 96: unsupported', ({ text_config }) => (text_config.linear_attn_config.head_dim = 96)],
    ['list each of the layers 1 to 7 once', ({ text_config }) => (text_config.linear_attn_config.kda_layers[0] = 2)],
    ['num_experts_per_token is above num_experts', ({ text_config }) => (text_config.num_experts = 8)],
  ])('a config whose %s', (message, edit) => {
    const root = scratchFolder();
    cpSync(join(K3_ODD, 'config.json'), join(root, 'config.json'));
    editJson(join(root, 'config.json'), edit);
    expect(() => readConfig(root)).toThrow(message);
  });

  const faultOf = (read) => {
    try {
      read();
    } catch (error) {
      return error instanceof UserError ? undefined : error;
    }
  };

  test('any value in any field of a config, and any header, is read or refused in words', () => {
    const config = JSON.parse(readFileSync(join(K3_ODD, 'config.json'), 'utf8'));
    fc.assert(
      fc.property(fc.constantFrom(...Object.keys(config.text_config)), fc.jsonValue(), (key, value) => {
        expect(
          faultOf(() => parseConfig({ ...config, text_config: { ...config.text_config, [key]: value } })),
        ).toBeUndefined();
        for (const header of [value, { a: value }, { a: { dtype: 'U8', shape: value, data_offsets: value } }]) {
          const bytes = Buffer.from(`\0\0\0\0\0\0\0\0${JSON.stringify(header)}`);
          bytes.writeUInt32LE(bytes.length - 8);
          expect(faultOf(() => parseSafetensorsHeader('file', bytes))).toBeUndefined();
        }
      }),
      { seed: 1, numRuns: 300 },
    );
  });
});
