// What a saved state is found by. Two pictures of one size have the same ids, so the key has their hashes in it.
import type { PromptImage } from '../../model/vision/picture.js';

/** No token id has this bit. */
const NOT_AN_ID = 2 ** 31;

/**
 * `ids`, with words of each image's hash in place of its placeholders and the marker on either side. The markers give
 * even an image of one token 93 bits. A prefix of the ids has the same prefix of the key.
 */
export function stateKey(ids: readonly number[], images: readonly PromptImage[] = []): number[] {
  const key = [...ids];
  for (const { position, tokens, hash } of images) {
    const bytes = Buffer.from(hash, 'hex');
    for (let at = 0; at < tokens + 2; at++) {
      key[position - 1 + at] = NOT_AN_ID + (bytes.readUInt32LE((4 * at) % bytes.length) >>> 1);
    }
  }
  return key;
}
