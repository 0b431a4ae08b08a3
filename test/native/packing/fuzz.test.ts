import { execFileSync, spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { builtFile, make } from '../../helpers/metal.js';
import { scratchFolder, testIf } from '../../helpers/product.js';

const ROUNDS = process.env.DELTAFIN_FUZZ_ROUNDS ?? '600';

const program = join(scratchFolder(), 'empty');
const probe = `${process.env.CXX ?? 'c++'} -fsanitize=address,undefined -x c++ - -o "$0" && "$0"`;
const hasSanitizers = spawnSync('sh', ['-c', probe, program], { input: 'int main() {}' }).status === 0;

testIf(hasSanitizers, 'no AddressSanitizer')(
  'every decoder reports damaged and foreign bytes, and stays inside its buffers',
  async () => {
    const folder = 'test/native/packing';
    await make('native/packing/build.mk', `BUILD=../build/${folder}`, `../build/${folder}/fuzz`);
    const report = execFileSync(builtFile(`${folder}/fuzz`), ['1', ROUNDS], { encoding: 'utf8' });
    const [blocks, matrices] = report.match(/\d+/g).map(Number);
    expect(Math.min(blocks, matrices)).toBeGreaterThan(3 * Number(ROUNDS));
  },
  600_000,
);
