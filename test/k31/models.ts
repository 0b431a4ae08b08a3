// The small Kimi K3.1: k3-odd with the overlay k31-odd, as that lies and as the release would shard it.
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { shardFileName, shardHeader, shardTensors } from '../../bench/synth/checkpoint.js';
import { readConfig } from '../../model/config.js';
import { readSafetensorsHeader } from '../../model/safetensors.js';
import { TEXT_PREFIX } from '../../model/spine-tensors.js';
import { packageRoot } from '../../support/package-root.js';
import { copyModel } from '../helpers/engine.js';
import { K3_ODD, readVectors } from '../helpers/product.js';

export const OVERLAY = join(packageRoot, 'test/models/k31-odd');
export const VECTORS = readVectors('k31-odd');

export function k31Odd() {
  const root = copyModel(K3_ODD);
  cpSync(OVERLAY, root, { recursive: true });
  return root;
}

/** The same model with each indexer in its layer's shard. */
export async function k31OddAsReleased() {
  const root = k31Odd();
  const [config, extra] = [readConfig(root), join(root, 'model-indexer.safetensors')];
  const count = config.attention.length + 1;
  for (let index = 0; index < count; index++) {
    const [file, tensors] = [join(root, shardFileName(index, count)), shardTensors(config, index)];
    const stored = new Map();
    for (const source of [file, extra]) {
      const content = readFileSync(source);
      for (const [name, { offset, bytes }] of (await readSafetensorsHeader(source)).tensors) {
        stored.set(name, content.subarray(offset, offset + bytes));
      }
    }
    writeFileSync(
      file,
      Buffer.concat([shardHeader(tensors), ...tensors.map(([name]) => stored.get(TEXT_PREFIX + name))]),
    );
  }
  for (const name of [extra, join(root, 'model.safetensors.index.json')]) rmSync(name);
  return root;
}

export const requestOf = (vector) => ({ promptIds: vector.prompt_ids, maxNew: vector.greedy_ids.length, logprobs: 5 });

export function expectAnswer(tokens, vector) {
  expect(tokens.map(({ id }) => id)).toEqual(vector.greedy_ids);
  expect(tokens.map(({ logprobs }) => logprobs.topIds)).toEqual(vector.top_ids);
  const wanted = vector.top_logprobs.flat();
  const errors = tokens.flatMap(({ logprobs }) => logprobs.topLogprobs).map((value, i) => Math.abs(value - wanted[i]));
  expect(Math.max(...errors)).toBeLessThan(1e-3);
}

/** For `inSharedProduct`: answers `requests`, all at once. */
export const answerAll = ({ input, withEngine, collect }) =>
  withEngine(input.options, (engine) =>
    Promise.all(input.requests.map((request) => collect(engine.generate(request)))),
  );
