import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { openCheckpoint } from '../../model/checkpoint.js';
import { convertSpineToInt8 } from '../../model/int8-convert.js';
import { openInt8Spine } from '../../model/int8-spine.js';
import { quantizeRows, toHalf } from '../../model/quantize.js';
import { copyModel } from '../helpers/engine.js';
import { bytesOf } from '../helpers/model.js';
import { deltafin, K3_ODD, scratchFolder } from '../helpers/product.js';

const bf16 = (values) => Uint16Array.from(new Uint32Array(Float32Array.from(values).buffer), (bits) => bits >>> 16);

test('rows are scaled to 127 and ties go to the even value', () => {
  const { values, scales } = quantizeRows(bf16([-127, 0.5, 1.5, -2.5, 0, 0, 0, 0, 1, 0.25, -0.75, 0]), 4);
  expect([...values]).toEqual([-127, 0, 2, -2, 0, 0, 0, 0, 127, 32, -95, 0]);
  expect([...scales]).toEqual([0x3c00, 0x3c00, 0x2008]);
});

test('scales round to the nearest F16, subnormal ones too', () => {
  const values = [1 + 2 ** -11, 1 + 3 * 2 ** -11, 2 - 2 ** -12, 2 ** -14, 1.5 * 2 ** -24, 2 ** -25, 65504, 65520];
  expect(values.map(toHalf)).toEqual([0x3c00, 0x3c02, 0x4000, 0x0400, 2, 0, 0x7bff, 0x7c00]);
});

test('a conversion covers the matrices, resumes, and replaces files made from other weights', async () => {
  const checkpoint = await openCheckpoint(copyModel(K3_ODD));
  const fallbackFolder = scratchFolder();
  expect(openInt8Spine(checkpoint, fallbackFolder)).toBeUndefined();
  expect(await convertSpineToInt8(checkpoint, { fallbackFolder })).toMatchObject({ converted: 90, tensors: 90 });

  const spine = openInt8Spine(checkpoint, fallbackFolder);
  const head = spine.get('lm_head.weight');
  expect(head.file).toBe(join(checkpoint.root, 'k3-resident-int8/tensors/language_model.lm_head.weight.i8'));
  const expected = quantizeRows(new Uint16Array(bytesOf(checkpoint.spine.get('lm_head.weight')).buffer), 96);
  expect([bytesOf(head), bytesOf(head.scales)]).toEqual(
    [expected.values, expected.scales].map(({ buffer }) => new Uint8Array(buffer)),
  );
  const typeOf = (name) => spine.get(`model.${name}.weight`).dtype;
  expect(['embed_tokens', 'output_attn_res_proj', 'layers.1.block_sparse_moe.gate'].map(typeOf)).toEqual([
    'BF16',
    'BF16',
    'I8',
  ]);

  const [query, key, value] = ['q', 'k', 'v'].map((name) => spine.get(`model.layers.0.self_attn.${name}_proj.weight`));
  renameSync(head.file, `${head.file}.123.part`);
  truncateSync(value.scales.file, 2);
  cpSync(query.file, key.file);
  expect(openInt8Spine(checkpoint, fallbackFolder)).toBeUndefined();
  expect((await convertSpineToInt8(checkpoint, { fallbackFolder })).converted).toBe(3);
  expect(readdirSync(dirname(head.file))).toHaveLength(2 * 90);

  // Upstream also writes receipts and the embedding.
  writeFileSync(head.file.replace('lm_head.weight.i8', 'model.embed_tokens.weight.i8'), 'x');
  writeFileSync(head.file.replace('.i8', '.row-i8.json'), '{}');
  expect(openInt8Spine(checkpoint, fallbackFolder)).toEqual(spine);
  rmSync(head.scales.file);
  expect(openInt8Spine(checkpoint, fallbackFolder)).toBeUndefined();
});

test('the command leaves a Hugging Face snapshot as it is', async () => {
  const [root, home] = [join(scratchFolder(), 'snapshots/commit'), scratchFolder()];
  mkdirSync(root, { recursive: true });
  cpSync(K3_ODD, root, { recursive: true });
  const args = ['convert-spine-int8', '--model-root', root, '--checkpoint-rows', '128'];
  const { code, stdout } = await deltafin(args, { env: { DELTAFIN_HOME: home } });
  expect([code, stdout]).toEqual([0, expect.stringContaining('not weight-exact')]);
  expect(existsSync(join(root, 'k3-resident-int8'))).toBe(false);
  expect(openInt8Spine(await openCheckpoint(root), home).get('lm_head.weight').file).toContain(home);
});
