// The vision vectors, their models and their images.
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { copyModel } from '../helpers/engine.js';
import { K3_MINI, K3_ODD, readVectors } from '../helpers/product.js';

export const ODD_OVERLAY = join(packageRoot, 'test/models/k3-odd-vision');
export const VECTORS = readVectors('vision/vision');

export const imagePath = (name) => join(packageRoot, 'test/vectors/vision', name);
export const dataUrl = (name) => `data:image/png;base64,${readFileSync(imagePath(name)).toString('base64')}`;
export const vectorNamed = (name) => VECTORS.find((vector) => vector.name.includes(name));

export function withOverlay(base, overlay) {
  const root = copyModel(base);
  cpSync(overlay, root, { recursive: true });
  return root;
}

let odd;
/** k3-odd's vision shards lie among its own, as a download's do. k3-mini's are in the folder that comes with it. */
export const rootOf = ({ model }) =>
  model === 'k3-mini-vision' ? K3_MINI : (odd ??= withOverlay(K3_ODD, ODD_OVERLAY));

/** A vector's request, with data URLs in place of its file names. */
export const requestOf = ({ request }) =>
  JSON.parse(JSON.stringify(request), (key, value) =>
    ['url', 'image', 'image_url'].includes(key) && typeof value === 'string' ? dataUrl(value) : value,
  );

export function expectAnswer(tokens, vector) {
  expect([vector.name, tokens.map(({ id }) => id)]).toEqual([vector.name, vector.greedy_ids]);
  const errors = tokens.flatMap(({ logprobs }, step) =>
    logprobs.topLogprobs.map((value, rank) => Math.abs(value - vector.top_logprobs[step][rank])),
  );
  expect(Math.max(...errors)).toBeLessThan(vector.model === 'k3-mini-vision' ? 2e-2 : 1e-3);
}
