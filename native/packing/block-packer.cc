// The packer of expert blocks: it counts a block's bytes, builds the best code for them, and writes the streams.
#include <algorithm>
#include <array>
#include <vector>

#include "packing/block-format.h"
#include "packing/expert-block.h"

namespace deltafin::packing {
namespace {

using Counts = std::array<uint32_t, kSymbols>;
using Lengths = std::array<uint8_t, kSymbols>;

struct Code {
  uint16_t bits, length;
};
using Codes = std::array<Code, kSymbols>;

inline uint8_t foldByte(uint8_t pair) {
  const uint8_t low = pair & 0x0f, high = pair & 0xf0;
  return (low == 0x08 ? 0 : low) | (high == 0x80 ? 0 : high);
}

Counts countBytes(const uint8_t* block, size_t bytes, bool folds) {
  // Four tallies, so that a run of one byte does not wait on a single counter.
  Counts tallies[4] = {}, counts = {};
  for (size_t at = 0; at < bytes; at += 4) {
    for (int i = 0; i < 4; i++) tallies[i][block[at + i]]++;
  }
  for (const Counts& tally : tallies) {
    for (int symbol = 0; symbol < kSymbols; symbol++) counts[folds ? foldByte(symbol) : symbol] += tally[symbol];
  }
  return counts;
}

// The shortest code with no word longer than kLongestCode, by Larmore and Hirschberg's package-merge.
Lengths codeLengths(Counts counts) {
  // A complete code has at least two words.
  const auto commonest = std::max_element(counts.begin(), counts.end()) - counts.begin();
  if (std::count(counts.begin(), counts.end(), 0u) == kSymbols - 1) counts[commonest ^ 1] = 1;

  constexpr int kPackage = kSymbols;
  using Item = std::pair<uint64_t, int>;  // A weight, and a symbol or kPackage.
  std::vector<Item> levels[kLongestCode];
  for (int symbol = 0; symbol < kSymbols; symbol++) {
    if (counts[symbol] > 0) levels[0].emplace_back(counts[symbol], symbol);
  }
  std::sort(levels[0].begin(), levels[0].end());
  for (int level = 1; level < kLongestCode; level++) {
    const std::vector<Item>& below = levels[level - 1];
    std::vector<Item>& items = levels[level] = levels[0];
    for (size_t i = 0; i + 1 < below.size(); i += 2) items.emplace_back(below[i].first + below[i + 1].first, kPackage);
    std::inplace_merge(items.begin(), items.begin() + levels[0].size(), items.end());
  }

  Lengths lengths = {};
  size_t taken = 2 * levels[0].size() - 2;
  for (int level = kLongestCode - 1; level >= 0; level--) {
    size_t packages = 0;
    for (size_t i = 0; i < taken; i++) {
      const int symbol = levels[level][i].second;
      if (symbol == kPackage) {
        packages++;
      } else {
        lengths[symbol]++;
      }
    }
    taken = 2 * packages;
  }
  return lengths;
}

// Gives out canonical codes, counts them in `header`, and lists the symbols in their order.
Codes assignCodes(const Lengths& lengths, BlockHeader& header, std::vector<uint8_t>& symbols) {
  Codes codes = {};
  uint32_t next = 0;
  for (uint16_t length = 1; length <= kLongestCode; length++, next *= 2) {
    for (int symbol = 0; symbol < kSymbols; symbol++) {
      if (lengths[symbol] != length) continue;
      codes[symbol] = {static_cast<uint16_t>(next++), length};
      header.codesOfLength[length - 1]++;
      symbols.push_back(static_cast<uint8_t>(symbol));
    }
  }
  return codes;
}

// Returns the end of the stream, and may write 8 bytes past it.
uint8_t* writeStream(const Codes& codes, const uint8_t* bundle, size_t bytes, int stream, uint8_t* out) {
  uint64_t pending = 0;
  uint32_t count = 0;
  for (size_t chunk = stream * kChunkBytes; chunk < bytes; chunk += kRoundBytes) {
    for (size_t at = chunk; at < chunk + kChunkBytes; at += 4) {
      uint64_t bits = 0;
      uint32_t length = 0;
      for (int i = 0; i < 4; i++) {
        const Code code = codes[bundle[at + i]];
        bits = bits << code.length | code.bits;
        length += code.length;
      }
      pending = pending << length | bits;
      count += length;
      storeTo(out, __builtin_bswap64(pending << ((64 - count) % 64)));
      out += count / 8;
      count %= 8;
    }
  }
  return out + (count > 0);
}

}  // namespace

void foldZeros(const uint8_t* weights, size_t bytes, uint8_t* folded) {
  for (size_t at = 0; at < bytes; at++) folded[at] = foldByte(weights[at]);
}

size_t packExpertBlock(const uint8_t* block, size_t blockBytes, bool isScales, uint8_t* packed, size_t room) {
  if (blockBytes == 0 || blockBytes > kMaxBlockBytes || blockBytes % kChunkBytes != 0) return 0;
  const size_t limit = std::min(room, blockBytes - 1) / sizeof(Quad) * sizeof(Quad);
  BlockHeader header{kBlockMagic, static_cast<uint32_t>(blockBytes), {}};
  std::vector<uint8_t> symbols;
  const Codes codes = assignCodes(codeLengths(countBytes(block, blockBytes, !isScales)), header, symbols);
  const size_t entries = entriesOffset(static_cast<uint32_t>(symbols.size()));
  size_t end = entries + bundleCount(blockBytes) * sizeof(BundleEntry);
  if (end > limit) return 0;
  storeTo(packed, header);
  std::fill(std::copy(symbols.begin(), symbols.end(), packed + sizeof header), packed + entries, 0);

  for (uint32_t bundle = 0; bundle < bundleCount(blockBytes); bundle++) {
    uint8_t folded[kBundleBytes], streams[kBundleStreams * kMaxStreamBytes + sizeof(uint64_t)];
    const size_t bytes = std::min<size_t>(kBundleBytes, blockBytes - bundle * kBundleBytes);
    const uint8_t* source = block + bundle * kBundleBytes;
    if (!isScales) foldZeros(source, bytes, folded), source = folded;
    BundleEntry entry{static_cast<uint32_t>(end), hashBundle(bundle, source, bytes), {}};
    size_t written = 0;
    for (int stream = 0; stream < kBundleStreams; stream++) {
      entry.streamStarts[stream] = static_cast<uint16_t>(written);
      written = writeStream(codes, source, bytes, stream, streams + written) - streams;
    }
    if (end + written > limit) return 0;
    storeTo(packed + entries + bundle * sizeof entry, entry);
    std::memcpy(packed + end, streams, written);
    end += written;
  }
  std::fill(packed + end, packed + roundUp(end, sizeof(Quad)), 0);
  return roundUp(end, sizeof(Quad));
}

}  // namespace deltafin::packing
