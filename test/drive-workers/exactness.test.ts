// The engine gives the same bits on any drives, and through any fault that leaves a holder.
import { cpSync, readFileSync, renameSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { writeSyntheticCheckpoint } from '../../bench/synth/checkpoint.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import {
  applyPlan,
  blockForever,
  dataFilesOf,
  engineProcess,
  readEverything,
  serveFolder,
  until,
  writeBinFolder,
  writeSpineOnly,
} from '../helpers/drives.js';
import { deltafin, K3_ODD, scratchFolder, startDeltafin } from '../helpers/product.js';

const RUN = ['run', '--json', '--logprobs', '5', '--prompt-ids', '5,6,7', '--max-new', '3', '--device', 'cpu'];
const EVERY_READ = ['--cache-gb', '0', '--draft', 'off'];

const argsFor = (root, drives) => [
  ...RUN,
  ...EVERY_READ,
  '--model-root',
  root,
  ...drives.flatMap((at) => ['--drive', at]),
];

const generate = engineProcess();

async function run(modelRoot, drives, options = {}) {
  const settings = { modelRoot, drives, device: 'cpu', cacheGb: 0, draft: 'off', ...options };
  const { tokens, served, warnings } = await generate(settings, { promptIds: [5, 6, 7], maxNew: 3, logprobs: 5 });
  return { answer: tokens, served, warnings };
}

function copyOf(folder) {
  const copy = scratchFolder();
  cpSync(folder, copy, { recursive: true });
  return copy;
}

async function realSizeRoot() {
  const out = scratchFolder();
  await writeSyntheticCheckpoint({ out, layers: 2, experts: 4, vocab: 512, narrow: true });
  return out;
}

describe.each([
  ['small', async () => K3_ODD],
  ['real-size', realSizeRoot],
])('with %s experts', (size, makeRoot) => {
  let checkpoint, root, expected, slices;
  beforeAll(async () => {
    checkpoint = await openCheckpoint((root = await makeRoot()));
    ({ answer: expected } = await run(root, []));
    slices = await applyPlan(checkpoint, { count: 4, share: 0.6, survive: 1, scale4: true });
  });

  test.each([1, 2, 3, 4])(
    'a placement on %i drives gives the same bits, without the original shards',
    async (count) => {
      const { plan, folders } = count === 4 ? slices : await applyPlan(checkpoint, { count, share: 1.1 / count });
      const { answer, served, warnings } = await run(root, [], { placement: plan });
      expect([answer, served]).toEqual([expected, folders]);
      expect(warnings).not.toContain('unverified');
      if (size === 'small' || count === 1) return;
      const { reads } = await readEverything(checkpoint, { placement: plan });
      for (const expert of [0, 1, 2, 3]) {
        expect(new Set(reads.filter((read) => read.expert === expert).map(({ drive }) => drive)).size).toBeGreaterThan(
          1,
        );
      }
    },
  );

  test('shards, expert files, a store and a URL together give the same bits', async () => {
    const drives = [copyOf(root), writeBinFolder(checkpoint), slices.folders[0], (await serveFolder(root)).url];
    const { answer, served, warnings } = await run(root, drives);
    expect([answer, served]).toEqual([expected, drives]);
    expect(warnings).toContain('unverified');
  });

  const onEachFile = (damage) => (folder) => dataFilesOf(folder).forEach((file) => damage(file));
  test.each([
    ['returns zeros', onEachFile((file) => writeFileSync(file, Buffer.alloc(statSync(file).size)))],
    ['flips bits', onEachFile((file) => writeFileSync(file, flipBits(readFileSync(file))))],
    ['errors', onEachFile((file) => truncateSync(file, 1))],
    ['vanishes', (folder) => renameSync(folder, `${folder}.unplugged`)],
    ['blocks for ever', onEachFile(blockForever)],
  ])('a drive that %s mid-answer is named and routed around', async (_, inject) => {
    // One drive is behind a server, whose first expert read is the moment of the fault.
    const [faulty, ...rest] = [copyOf(slices.folders[0]), ...slices.folders.slice(2)];
    let isInjected = false;
    const { url } = await serveFolder(slices.folders[1], ({ headers }) => {
      if (headers.range && !isInjected) inject(faulty);
      isInjected ||= Boolean(headers.range);
    });
    const { answer, served, warnings } = await run(root, [faulty, url, ...rest]);
    expect(answer).toEqual(expected);
    expect(warnings).toMatch(new RegExp(`drive ${faulty} (failed|is failing)`));
    expect(served).not.toContain(root);
  });

  test('when its only server dies mid-answer, the original shards are the last good copy', async () => {
    let requests = 0;
    const { url, stop } = await serveFolder(slices.folders[0], ({ headers }) => {
      if (headers.range && ++requests === 3) stop();
    });
    const { answer, served, warnings } = await run(root, [url]);
    expect(answer).toEqual(expected);
    expect(served).toContain(root);
    expect(warnings).toContain(`drive ${url}`);
  });
});

function flipBits(bytes) {
  for (let at = 0; at < bytes.length; at += 997) bytes[at] ^= 1;
  return bytes;
}

describe('with a store as the only holder', () => {
  let root, store;
  beforeAll(async () => {
    const checkpoint = await openCheckpoint(K3_ODD);
    root = writeSpineOnly(checkpoint);
    [store] = (await applyPlan(checkpoint, { count: 1 })).folders;
  });

  test('wrong bytes fail the run in one line that names the expert and the drive', async () => {
    const drive = copyOf(store);
    for (const file of dataFilesOf(drive)) writeFileSync(file, flipBits(readFileSync(file)));
    const { code, stdout, stderr } = await deltafin(argsFor(root, [drive]));
    expect([code, stdout]).toEqual([1, '']);
    expect(stderr.trim().split('\n').at(-1)).toMatch(
      new RegExp(
        `^deltafin: cannot read expert \\d+ of layer 1: drive ${drive}: the bytes do not match their checksum$`,
      ),
    );
  });

  async function expectToEndBlockedRun(signal) {
    const drive = copyOf(store);
    dataFilesOf(drive).forEach(blockForever);
    // The server refuses its reads, so after the first stall the run waits on the blocked drive again.
    const { url } = await serveFolder(store, ({ headers }, response) => headers.range && response.writeHead(500).end());
    const { child, output, exited } = startDeltafin(argsFor(root, [url, drive]));
    await until(() => output.stderr.includes(`drive ${drive} is failing`) || child.exitCode !== null);
    const deadline = setTimeout(() => child.kill('SIGKILL'), 5000);
    expect(child.kill(signal)).toBe(true);
    expect((await exited).signal).not.toBe('SIGKILL');
    clearTimeout(deadline);
  }

  test('SIGTERM and SIGINT each end a run whose reads are blocked in the kernel', async () => {
    await Promise.all(['SIGTERM', 'SIGINT'].map(expectToEndBlockedRun));
  });
});
