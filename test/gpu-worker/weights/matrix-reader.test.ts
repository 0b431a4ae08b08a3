// Parts of a packed matrix are checked as they are read.
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { allocateAligned } from '../../../drive-workers/slabs/aligned-memory.js';
import { RangeReader } from '../../../drive-workers/sources/range-reader.js';
import { checksumBlocks } from '../../../gpu-worker/weights/matrix-packer.js';
import { MatrixReader } from '../../../gpu-worker/weights/matrix-reader.js';
import { scratchFolder } from '../../helpers/product.js';

test('each part meets its own blocks’ checksums, a short last block included, and a wrong bit fails only its part', async () => {
  const [blockBytes, offset, file] = [344_064, 16_384, join(scratchFolder(), 'packed')];
  const bytes = randomBytes(9 * blockBytes + 1000);
  const packed = { file, offset, bytes: bytes.length, blockBytes, checksums: checksumBlocks(bytes, blockBytes) };
  const [reader, span] = [new RangeReader(), allocateAligned(RangeReader.spanBytes(bytes.length))];
  async function soundParts(stored) {
    writeFileSync(file, Buffer.concat([Buffer.alloc(offset), stored]));
    const verdicts = [];
    for (const from of [0, 4 * blockBytes, 8 * blockBytes]) {
      const part = bytes.subarray(from, from + 4 * blockBytes);
      const lead = await new MatrixReader(reader).readPart({ packed }, from, part.length, span);
      verdicts.push(lead === undefined ? 'refused' : part.equals(span.subarray(lead, lead + part.length)));
    }
    return verdicts;
  }
  const flipped = (at) => Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1);
  expect(await soundParts(bytes)).toEqual([true, true, true]);
  expect(await soundParts(flipped(7 * blockBytes))).toEqual([true, 'refused', true]);
  expect(await soundParts(flipped(bytes.length - 1))).toEqual([true, true, 'refused']);
  reader.close();
});
