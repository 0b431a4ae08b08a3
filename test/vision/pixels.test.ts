// From a file to the tower's pixels, and from a request to its prompt.
import { createHash } from 'node:crypto';
import { copyFileSync, mkdirSync, readFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { K3_TOWER } from '../../bench/vision/vision.js';
import { encodeChat, renderChat } from '../../model/chat/index.js';
import { tensorBytes } from '../../model/safetensors.js';
import { Tokenizer } from '../../model/tokenizer.js';
import { openVision } from '../../model/vision/checkpoint.js';
import { K3_PIXEL_SETTINGS, readTowerConfig } from '../../model/vision/config.js';
import { readImageHeader } from '../../model/vision/decode.js';
import { ImageReader } from '../../model/vision/image-reader.js';
import { chooseSize, tokensOf } from '../../model/vision/picture.js';
import { towerTensors } from '../../model/vision/tensors.js';
import { K3_DATA, K3_MINI, K3_ODD, readVectors, scratchFolder, testWithK3Data } from '../helpers/product.js';
import { dataUrl, imagePath, ODD_OVERLAY, requestOf, rootOf, VECTORS, withOverlay } from './helpers.js';

const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
const tokenizers = new Map();

function promptOf(root, request, maxTokens = undefined) {
  if (!tokenizers.has(root)) tokenizers.set(root, Tokenizer.open(root));
  const tokenizer = tokenizers.get(root);
  const reader = new ImageReader(tokenizer, root, maxTokens);
  return reader.encode(renderChat(JSON.stringify(request)), (chat) => encodeChat(tokenizer, chat));
}

const showing = (...urls) => ({
  messages: [{ role: 'user', content: urls.map((url) => ({ type: 'image_url', image_url: { url } })) }],
});
const urlOf = (bytes) => `data:image/png;base64,${Buffer.from(bytes).toString('base64')}`;

test.each(VECTORS)('$name: the decoded bytes, the pixels and the prompt are the reference’s', async (vector) => {
  const { ids, images } = await promptOf(rootOf(vector), requestOf(vector));
  expect(ids).toEqual(vector.prompt_ids);
  expect(images).toHaveLength(vector.images.length);
  for (const [at, { file, size, resized, tokens, decoded_sha256, pixels_sha256 }] of vector.images.entries()) {
    const { width, height, data } = await (await readImageHeader(readFileSync(imagePath(file)))).decode();
    const visible = Uint8Array.from(data).map((byte, index) => (data[index | 3] === 0 ? 0 : byte));
    expect([width, height, sha256(visible)]).toEqual([...size, decoded_sha256]);
    expect(images[at]).toMatchObject({ width: resized[0], height: resized[1], tokens });
    expect(sha256(images[at].pixels)).toBe(pixels_sha256);
  }
});

describe('with Kimi K3’s settings', () => {
  test('sizes and tokens are the reference’s', () => {
    for (const { size, resized, tokens } of readVectors('vision/real-sizes')) {
      const chosen = chooseSize({ width: size[0], height: size[1] }, K3_PIXEL_SETTINGS);
      expect([size, chosen.width, chosen.height, tokensOf(chosen, 14)]).toEqual([size, ...resized, tokens]);
    }
  });

  test('a limit on tokens is kept, never enlarges, and changes nothing that is within it', () => {
    const side = fc.integer({ min: 1, max: 12_000 });
    const holds = (width, height, limit) => {
      const [free, limited] = [Infinity, limit].map((most) => chooseSize({ width, height }, K3_PIXEL_SETTINGS, most));
      expect(tokensOf(limited, 14)).toBeLessThanOrEqual(limit);
      expect(limited.width <= free.width && limited.height <= free.height).toBe(true);
      if (tokensOf(free, 14) <= limit) expect(limited).toEqual(free);
    };
    fc.assert(fc.property(side, side, fc.integer({ min: 1, max: 20_000 }), holds), { seed: 1 });
    expect(chooseSize({ width: 4032, height: 3024 }, K3_PIXEL_SETTINGS, 1200)).toEqual({ width: 1120, height: 840 });
  });

  testWithK3Data('the tower is the index’s, and the prompts of an upstream install are the reference’s', async () => {
    expect(readTowerConfig(join(K3_DATA, 'config.json'))).toEqual(K3_TOWER);
    const root = scratchFolder();
    mkdirSync(join(root, 'k3-resident/tensors'), { recursive: true });
    symlinkSync(K3_DATA, join(root, 'k3-meta'));
    let bytes = 0;
    for (const [name, spec] of towerTensors(K3_TOWER)) {
      writeFileSync(join(root, 'k3-resident/tensors', name), '');
      truncateSync(join(root, 'k3-resident/tensors', name), tensorBytes(spec));
      bytes += tensorBytes(spec);
    }
    // The two released shards hold these tensors and their headers.
    expect(92_289_328 + 802_448_352 - bytes).toBeLessThan(32_000);
    for (const vector of readVectors('vision/real-prompts')) {
      expect([vector.name, (await promptOf(root, requestOf(vector))).ids]).toEqual([vector.name, vector.prompt_ids]);
    }
  });
});

describe('a refusal names the part', () => {
  const png = readFileSync(imagePath('rgb.png'));
  const huge = Buffer.from(png);
  for (const at of [16, 20]) huge.writeUInt32BE(20_000, at);
  huge.writeUInt32BE(crc32(huge.subarray(12, 29)), 29);
  const halfOf = (name) => urlOf(readFileSync(imagePath(name)).subarray(0, readFileSync(imagePath(name)).length / 2));

  test.each([
    ['a path', imagePath('rgb.png'), /must be a data URL/],
    ['an address', 'https://example.invalid/a.png', /must be a data URL/],
    ['no bytes', 'data:image/png;base64,', /is not a PNG, JPEG, WebP or GIF/],
    ['SVG', urlOf('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'), /is not a PNG/],
    ['too many pixels', urlOf(huge), /has 20000 × 20000 pixels, which is more than the limit/],
    ...['rgb.png', 'photo.jpg', 'lossy.webp'].map((name) => [
      `half of ${name}`,
      halfOf(name),
      /is damaged or cut short/,
    ]),
    ['the start of a GIF', urlOf(readFileSync(imagePath('animated.gif')).subarray(0, 900)), /is damaged or cut short/],
  ])('%s', async (_, url, message) => {
    await expect(promptOf(K3_MINI, showing(dataUrl('dot.png'), url))).rejects.toMatchObject({
      param: 'messages[0].content[1]',
      message: expect.stringMatching(message),
    });
  });

  test('too many bytes, and too many images', async () => {
    await expect(readImageHeader(Buffer.concat([png], 2 ** 26 + 1))).rejects.toThrow('the limit of 64 MiB');
    await expect(promptOf(K3_MINI, showing(...Array(257).fill(dataUrl('dot.png'))))).rejects.toThrow(
      'messages[0].content[256] is past the limit of 256 images',
    );
  });

  test('a model without a tower, without its shards, or with another kind of tower', async () => {
    const request = showing(dataUrl('dot.png'));
    await expect(promptOf(K3_ODD, request)).rejects.toThrow(/content\[0] is an image, but this model takes no images/);
    const root = withOverlay(K3_ODD, ODD_OVERLAY);
    rmSync(join(root, 'model-00010-of-000008.safetensors'));
    await expect(promptOf(root, request)).rejects.toThrow(/vision files are not installed .*; run "deltafin setup"$/);
    copyFileSync(join(K3_MINI, '../k3-mini-vision/config.json'), join(root, 'config.json'));
    writeFileSync(
      join(root, 'config.json'),
      readFileSync(join(root, 'config.json'), 'utf8').replace('"rmsnorm"', '"layernorm"'),
    );
    await expect(openVision(root)).rejects.toThrow(/norm_type.*only rmsnorm is supported/);
  });
});
