// The format of a packed expert block, and the steps of decoding that the host and CUDA share. See docs/packing.md.
//
// A block is a Huffman code over its bytes. It is cut into bundles of eight streams that decode independently, and each
// bundle carries a hash of its output, since a Huffman code turns almost any damage into other valid bytes.
#pragma once

#include "packing/portable.h"

namespace deltafin::packing {

constexpr uint32_t kBlockMagic = 0x31424644;  // "DFB1"
constexpr size_t kMaxBlockBytes = 1 << 28;    // So that a bit's position fits 32 bits.

constexpr int kLongestCode = 12, kTableEntries = 1 << kLongestCode, kSymbols = 256;

// The symbols follow in the order of their codes, then zeros up to a multiple of 4 bytes, then the bundles' entries.
struct BlockHeader {
  uint32_t magic;
  uint32_t blockBytes;
  uint16_t codesOfLength[kLongestCode];
};

// In each round, every stream of a bundle gives the next 16 bytes.
constexpr int kBundleStreams = 8, kChunkBytes = 16, kRoundBytes = kBundleStreams * kChunkBytes;
constexpr int kBundleRounds = 48, kBundleBytes = kBundleRounds * kRoundBytes;
constexpr int kMaxStreamBytes = kBundleRounds * kChunkBytes * kLongestCode / 8;

struct BundleEntry {
  uint32_t offset;  // Of its first stream, in the packed block.
  uint32_t hash;
  uint16_t streamStarts[kBundleStreams];  // From `offset`.
};

HOST_DEVICE uint32_t bundleCount(size_t blockBytes) {
  return static_cast<uint32_t>((blockBytes + kBundleBytes - 1) / kBundleBytes);
}

HOST_DEVICE size_t entriesOffset(uint32_t symbols) { return sizeof(BlockHeader) + roundUp(symbols, 4); }

// Returns where the bundles' entries start. Returns 0 unless the header is that of a block of this size, its code is
// complete, and the entries lie inside the packed bytes.
HOST_DEVICE size_t readBlockHeader(const uint8_t* packed, size_t packedBytes, size_t blockBytes, BlockHeader& header) {
  if (packedBytes < sizeof header || blockBytes > kMaxBlockBytes || blockBytes % kChunkBytes != 0) return 0;
  header = loadFrom<BlockHeader>(packed);
  uint32_t symbols = 0, covered = 0;
  UNROLLED_ON_DEVICE
  for (int length = 1; length <= kLongestCode; length++) {
    symbols += header.codesOfLength[length - 1];
    covered += uint32_t{header.codesOfLength[length - 1]} << (kLongestCode - length);
  }
  const bool isSound = header.magic == kBlockMagic && header.blockBytes == blockBytes && symbols <= kSymbols &&
                       covered == kTableEntries &&
                       entriesOffset(symbols) + bundleCount(blockBytes) * sizeof(BundleEntry) <= packedBytes;
  return isSound ? entriesOffset(symbols) : 0;
}

// The table maps the next 12 bits of a stream to a symbol, in the high byte, and the length of its code.
// Each of `workers` fills its share.
HOST_DEVICE void fillTable(const BlockHeader& header, const uint8_t* packed, uint16_t* table, int worker, int workers) {
  const uint8_t* symbols = packed + sizeof header;
  UNROLLED_ON_DEVICE
  for (int length = 1; length <= kLongestCode; length++) {
    const int codes = header.codesOfLength[length - 1], spare = kLongestCode - length;
    for (int i = worker; i < codes << spare; i += workers) {
      table[i] = static_cast<uint16_t>(symbols[i >> spare] << 8 | length);
    }
    table += codes << spare;
    symbols += codes;
  }
}

// A bundle's hash is a weighted sum over its 32 columns of words, each of which is mixed from round to round.
constexpr int kHashColumns = kRoundBytes / sizeof(uint32_t);
HOST_DEVICE uint32_t startColumn(uint32_t bundle) { return bundle + 1; }
HOST_DEVICE uint32_t mixColumn(uint32_t hash, uint32_t word) { return rotateLeft(hash, 7) + word; }
HOST_DEVICE uint32_t weighColumn(uint32_t hash, int column) { return hash * (2 * column + 1); }

inline uint32_t hashBundle(uint32_t bundle, const uint8_t* bytes, size_t count) {
  uint32_t columns[kHashColumns], hash = 0;
  for (uint32_t& column : columns) column = startColumn(bundle);
  const auto mix = [&](size_t words) {
    for (size_t i = 0; i < words; i++) columns[i] = mixColumn(columns[i], loadFrom<uint32_t>(bytes + 4 * i));
  };
  for (; count >= kRoundBytes; bytes += kRoundBytes, count -= kRoundBytes) mix(kHashColumns);
  mix(count / 4);
  for (int column = 0; column < kHashColumns; column++) hash += weighColumn(columns[column], column);
  return hash;
}

}  // namespace deltafin::packing
