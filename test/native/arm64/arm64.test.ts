import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect } from '@jest/globals';
import { ioAddon } from '../../../drive-workers/sources/io-addon.js';
import { builtFile, conformanceOf, isOnPath, make } from '../../helpers/metal.js';
import { scratchFolder, testIf } from '../../helpers/product.js';

const COMPILER = 'aarch64-linux-gnu-g++';
const missing = [COMPILER, 'qemu-aarch64'].filter((program) => !isOnPath(program));
const underQemu = testIf(missing.length === 0, `no ${missing.join(' or ')}`);
const bridge = builtFile('test/neon.node');

beforeAll(async () => {
  if (missing.length > 0) return;
  const folder = '../build/test/native/arm64';
  const programs = ['server', 'checksum', 'io.node'].map((name) => `${folder}/${name}`);
  // The cross compiler goes through ccache whenever this machine's does.
  const compiler = process.env.CXX?.startsWith('ccache ') ? `ccache ${COMPILER}` : COMPILER;
  await Promise.all([
    make('native/arm64/bridge/build.mk', `CXX=${compiler}`, `BUILD=${folder}`, ...programs),
    make('native/arm64/bridge/build.mk', '../build/test/neon.node'),
  ]);
}, 600_000);

underQemu('the NEON and portable kernels pass the conformance suite on arm64', async () => {
  expect(await conformanceOf(bridge, 'standard')).toEqual([
    expect.stringMatching(/^CPU \(neon, /),
    expect.stringMatching(/^CPU \(portable, /),
  ]);
});

underQemu('a direct read on arm64 has the right CRC32C, by instruction and by table', () => {
  const file = join(scratchFolder(), 'bytes');
  const bytes = Buffer.from(Array.from({ length: 400_000 }, (_, i) => Math.imul(i, 0x9e3779b1) >>> 24));
  bytes.write('123456789');
  writeFileSync(file, bytes);
  const checksums = (offset, length) =>
    execFileSync('qemu-aarch64', [builtFile('test/native/arm64/checksum'), file, `${offset}`, `${length}`], {
      encoding: 'utf8',
    });

  expect(checksums(0, 9)).toBe(`${0xe3069283} ${0xe3069283}\n`);
  for (const [offset, length] of [
    [4099, 344_064],
    [1, 49_151],
    [8, 49_159],
  ]) {
    const wanted = ioAddon().crc32c(bytes.subarray(offset, offset + length));
    expect(checksums(offset, length)).toBe(`${wanted} ${wanted}\n`);
  }
});
