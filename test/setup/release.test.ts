// What is recorded of the real release, and the dry run that rests on it.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { readConfig } from '../../model/config.js';
import { K3_CONFIG, K3_SHARDS } from '../../setup/releases/kimi-k3.js';
import { PartFile } from '../../setup/hub/part-file.js';
import { isExpert, mapShard, releaseHeader } from '../../setup/releases/shard-map.js';
import { chunksOf } from '../../setup/hub/transfer.js';
import { K3_DATA, K3_MINI, scratchFolder, testWithK3Data } from '../helpers/product.js';
import { SHARDS, startHub, succeeded, inProcessUserOf } from '../helpers/setup.js';

const RIG = [
  '13.6GB/s,capacity=1.22TB',
  '7.1GB/s,capacity=1.45TB',
  '7.1GB/s,capacity=0.88TB',
  '5.7GB/s,capacity=0.47TB',
];

test.each([
  ['--full', () => ['--full', '--include-qwen'], /shards +1.56 TB[^]*DSpark +7.12 GB[^]*Qwen3 1.7B[^]*0.27 tokens\/s/],
  ['--stream', () => ['--stream', '--revision', '9f62e4e9'], /spine +114 GB[^]*on demand[^]*minutes a token/],
  [
    '--drive',
    (folder) => RIG.flatMap((spec, at) => ['--drive', `${join(folder, String(at))},rate=${spec}`]),
    /experts +1.45 TB[^]*1\.[23]\d* tokens\/s/,
  ],
])('a dry run of Kimi K3 with %s makes no request and writes nothing', async (_, flagsOf, expected) => {
  const hub = await startHub();
  const user = inProcessUserOf(hub);
  const { stdout } = await succeeded(
    user.run(
      'setup',
      '--dry-run',
      '--ram-gb',
      '128',
      '--vram-gb',
      '32',
      '--pack-experts',
      'off',
      ...flagsOf(user.folder),
    ),
  );
  expect(stdout).toContain('96 shards, 1.56 TB (1,560,936,091,448 bytes)');
  expect(stdout).toMatch(expected);
  expect(stdout).toMatch(/Predicted for 128 GB of RAM, 32 GB of VRAM[^]*Decode: about [^]*First token[^]*Context: /);
  expect(hub.requests).toEqual([]);
  expect([user.home, join(user.folder, '0')].filter(existsSync)).toEqual([]);
});

testWithK3Data('the recorded sizes, hashes and dimensions are the release’s', () => {
  const shards = JSON.parse(readFileSync(join(K3_DATA, 'shards.json'), 'utf8'));
  expect(K3_SHARDS).toEqual(
    shards.map(({ file, size, sha256 }) => ({ name: file, bytes: size, hash: sha256 ?? undefined })),
  );
  expect(K3_CONFIG).toStrictEqual(readConfig(K3_DATA));
  for (const at of [0, 1, 3, 10, 92, 93]) {
    const header = releaseHeader(K3_CONFIG, shards[at].file);
    expect(header.length).toBe(8 + shards[at].headerLength);
    expect(mapShard('.', K3_CONFIG, K3_SHARDS[at], header).find(isExpert)?.offset ?? null).toBe(
      shards[at].expertsOffset,
    );
  }
});

test('a shard’s header can be rebuilt from the config', () => {
  const jsonOf = (start) => start.toString('utf8', 8, 8 + start.readUInt32LE()).trimEnd();
  for (const name of SHARDS) {
    // k3-mini's headers have metadata, which the release's do not.
    const stored = jsonOf(readFileSync(join(K3_MINI, name))).replace('"__metadata__":{"format":"pt"},', '');
    expect(jsonOf(releaseHeader(readConfig(K3_MINI), name))).toBe(stored);
  }
});

test('chunks hold every piece once, without gaps, and exceed their size only for one large piece', () => {
  const spans = fc.array(fc.record({ gap: fc.nat(1), bytes: fc.integer({ min: 1, max: 50 }) }));
  const holds = fc.property(spans, fc.integer({ min: 1, max: 100 }), (sizes, limit) => {
    let end = 0;
    const pieces = sizes.map(({ gap, bytes }) => ({ offset: (end += gap + bytes) - bytes, bytes }));
    const chunks = chunksOf(pieces, limit);
    expect(chunks.flat()).toEqual(pieces);
    for (const chunk of chunks) {
      const length = chunk.reduce((total, { bytes }) => total + bytes, 0);
      expect(chunk.at(-1).offset + chunk.at(-1).bytes - chunk[0].offset).toBe(length);
      expect(chunk.length === 1 || length <= limit).toBe(true);
    }
  });
  fc.assert(holds, { seed: 1 });
});

test('a part file remembers its chunks, and appears only when committed', async () => {
  const path = join(scratchFolder(), 'file');
  const first = new PartFile(path, 10);
  expect(first.begin(4, false)).toHaveLength(3);
  await first.write(8, Buffer.from('ij'));
  await first.write(0, Buffer.from('abcd'));
  const second = new PartFile(path, 10);
  expect(second.begin(4, false)).toEqual([{ offset: 4, bytes: 4 }]);
  await second.write(4, Buffer.from('efgh'));
  expect(existsSync(path)).toBe(false);
  await second.commit();
  expect(readFileSync(path, 'utf8')).toBe('abcdefghij');
  expect(second.begin(4, false)).toEqual([]);
});
