// The whole engine gives the same bits from packed stores as from the released shards, on every kind of device.
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { writeSyntheticCheckpoint } from '../../bench/synth/checkpoint.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { applyPlan, dataFilesOf, serveFolder } from '../helpers/drives.js';
import { hasCuda, inProduct } from '../helpers/engine.js';
import { scratchFolder } from '../helpers/product.js';
import { onStandIn } from '../helpers/stand-in.js';

const SMALL = { layers: 3, experts: 40, overrides: { routed_expert_hidden_size: 512, moe_intermediate_size: 512 } };
const REAL_SIZE = { layers: 2, experts: 24 };

async function packedModel(shape) {
  const root = scratchFolder();
  await writeSyntheticCheckpoint({ out: root, vocab: 512, narrow: true, ...shape });
  const checkpoint = await openCheckpoint(root);
  const { folders } = await applyPlan(checkpoint, { count: 2, share: 0.7, packExperts: 'on' });
  const damaged = scratchFolder();
  cpSync(folders[0], damaged, { recursive: true });
  for (const file of dataFilesOf(damaged)) {
    const bytes = readFileSync(file);
    for (let at = 5000; at < bytes.length; at += Math.ceil(bytes.length / 9)) bytes[at] ^= 16;
    writeFileSync(file, bytes);
  }
  return { root, folders, damaged };
}

async function answerEach({ input: arms, withEngine, collect }) {
  const results = {};
  for (const [name, options] of Object.entries(arms)) {
    const warnings = [];
    results[name] = await withEngine({ ...options, onWarning: (warning) => warnings.push(warning) }, async (engine) => {
      const tokens = await collect(
        engine.generate({ promptIds: [5, 6, 7], maxNew: 4, logprobs: 20, ignoreStop: true }),
      );
      const { drives, counters } = engine.status();
      const bytes = drives.map((drive) => drive.bytes);
      return { tokens, bytes, hits: counters.ramHits + counters.vramHits, warnings: warnings.join('\n') };
    });
  }
  return results;
}

const total = (values) => values.reduce((a, b) => a + b);

describe.each([
  ['small', SMALL, ['the CPU', 'a stand-in GPU', ...(hasCuda() ? ['CUDA'] : [])]],
  ...(hasCuda() ? [['real-size', REAL_SIZE, ['CUDA']]] : []),
])('%s packed experts', (_, shape, devices) => {
  let model;
  beforeAll(async () => (model = await packedModel(shape)));

  test.each(devices)('change no bit on %s: cached or not, remote, beside raw shards, or damaged', async (kind) => {
    const { root, folders, damaged } = model;
    const common = { modelRoot: root, device: kind === 'CUDA' ? 'cuda' : 'cpu', context: 64 };
    const uncached = { ...common, cacheGb: 0, prefetch: false };
    const arms = {
      raw: uncached,
      packed: { ...uncached, drives: folders },
      cached: { ...common, drives: [folders[0], (await serveFolder(folders[1])).url] },
      mixed: { ...uncached, drives: [folders[0], root] },
      damaged: { ...common, drives: [damaged, folders[1]] },
    };
    const results = await inProduct(answerEach, arms, kind === 'a stand-in GPU' ? onStandIn() : {});
    const { raw, packed, cached, mixed } = results;
    expect(raw.tokens).toHaveLength(4);
    for (const [name, { tokens }] of Object.entries(results))
      expect({ name, tokens }).toEqual({ name, tokens: raw.tokens });
    expect([packed.bytes[2], total(packed.bytes) / total(raw.bytes) < 0.92]).toEqual([0, true]);
    expect([cached.hits > 0, Math.min(...mixed.bytes) > 0]).toEqual([true, true]);
    expect(packed.warnings + cached.warnings).not.toContain('checksum');
    expect(results.damaged.warnings).toContain(`drive ${damaged} failed to read expert`);
    expect(results.damaged.warnings.includes('computing again')).toBe(kind !== 'the CPU');
  });
});
