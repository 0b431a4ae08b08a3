// Hand-made drives that hold a few experts, packed or raw, and the means to check what lands from them.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { blockChecksums, packExpert, sliceOfExpert } from '../../bench/drives/aliased-experts.js';
import { blockOffset, isScaleBlock } from '../../drive-workers/holder.js';
import { foldZeros, unpackBlock } from '../../model/packing/blocks.js';
import { scratchFolder } from '../helpers/product.js';

/** A model of one layer, whose `expertsPerLayer` experts are `experts` over and over. */
export function packedDrives(experts, expertsPerLayer) {
  const expertBytes = experts[0].length;
  const blockBytes = expertBytes / 51;
  const geometry = { firstLayer: 1, layers: 1, expertsPerLayer, perToken: 16, blockBytes, expertBytes };
  const packedForms = experts.map(packExpert);

  function drive({ first = 0, count = 51, packed = true, ...settings } = {}) {
    const path = scratchFolder();
    const file = join(path, 'experts');
    const parts = [];
    let offset = 0;
    const runs = experts.map((raw, at) => {
      const { bytes, ...encoding } = packed ? packedForms[at] : { bytes: raw, checksums: blockChecksums(raw) };
      const whole = { firstBlock: 0, blocks: 51, file, offset: 0, ...encoding, checksums: encoding.checksums.slice() };
      const slice = sliceOfExpert(whole, { first, count }, blockBytes);
      parts.push(bytes.subarray(slice.offset, blockOffset(whole, first + count, blockBytes)));
      return { ...slice, offset: (offset += parts[at].length) - parts[at].length };
    });
    writeFileSync(file, Buffer.concat(parts));
    const locate = (_, expert) => [runs[expert % runs.length]];
    return { path, file, holder: { verified: true, aligned: !packed, packed, locate }, ...settings };
  }

  /** The expert that `pieces` make up, with its packed blocks decoded. */
  function decode(slabs, pieces) {
    const blocks = pieces.flatMap(({ slab, offset, blocks: count, storedBytes = new Array(count).fill(blockBytes) }) =>
      storedBytes.map((length) => {
        const [stored, block] = [slabs[slab].subarray(offset, (offset += length)), new Uint8Array(blockBytes)];
        if (length === blockBytes) return stored;
        if (!unpackBlock(stored, block)) throw new Error('a block cannot be decoded');
        return block;
      }),
    );
    return Buffer.concat(blocks);
  }

  function folded(bytes) {
    const copy = Buffer.from(bytes);
    for (let block = 0; block < 51; block++) {
      if (!isScaleBlock(block)) foldZeros(copy.subarray(block * blockBytes, (block + 1) * blockBytes));
    }
    return copy;
  }

  /** Whether `bytes` are that expert's, but for the sign of zero. */
  const hasRightValues = (expert, bytes) => folded(bytes).equals(folded(experts[expert % experts.length]));

  return { geometry, experts, drive, decode, hasRightValues };
}
