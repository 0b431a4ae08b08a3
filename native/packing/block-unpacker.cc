// Unpacks an expert block on the host: checks every bound, runs the fastest inner loop, and compares the hashes.
#include <algorithm>
#include <chrono>

#include "packing/bundle-decoders.h"
#include "packing/expert-block.h"

namespace deltafin::packing {
namespace {

constexpr size_t kLatestStreamStart = (kBundleStreams - 1) * kMaxStreamBytes;

// A copy of a bundle near the end of its block, with zeros after it for the decoder to run into.
using PaddedBundle = uint8_t[kLatestStreamStart + kStreamReach];

bool locateStreams(const BundleEntry& entry, const uint8_t* packed, size_t packedBytes, PaddedBundle& padded,
                   BundleWork& work) {
  const size_t latest = *std::max_element(entry.streamStarts, entry.streamStarts + kBundleStreams);
  if (latest > kLatestStreamStart || entry.offset + latest > packedBytes) return false;
  for (int stream = 0; stream < kBundleStreams; stream++) work.bits[stream] = entry.streamStarts[stream] * 8u;
  work.streams = packed + entry.offset;
  if (const size_t left = packedBytes - entry.offset; left < latest + kStreamReach) {
    std::fill(std::copy_n(work.streams, left, padded), padded + latest + kStreamReach, 0);
    work.streams = padded;
  }
  return true;
}

// Gathers are faster than scalar loads on some processors and several times slower on others, by model and microcode.
BundleDecoder fastestDecoder() {
  const std::vector<BundleDecoder> decoders = bundleDecoders();
  if (decoders.size() == 1) return decoders[0];
  const std::vector<uint16_t> table(kTableEntries + 1, 7);
  std::vector<uint8_t> streams(kStreamReach), out(kBundlesTogether * kBundleBytes);
  for (size_t at = 0; at < streams.size(); at++) streams[at] = static_cast<uint8_t>(at * 151);
  auto shortest = std::chrono::steady_clock::duration::max();
  BundleDecoder fastest = decoders[0];
  for (int trial = 0; trial < 8; trial++) {
    for (const BundleDecoder& decoder : decoders) {
      BundleWork work[kBundlesTogether];
      for (int i = 0; i < kBundlesTogether; i++) work[i] = {streams.data(), {}, out.data() + i * kBundleBytes};
      const auto start = std::chrono::steady_clock::now();
      decoder.decode(table.data(), work, kBundlesTogether, kBundleRounds);
      const auto time = std::chrono::steady_clock::now() - start;
      if (time < shortest) shortest = time, fastest = decoder;
    }
  }
  return fastest;
}

}  // namespace

bool unpackExpertBlockWith(const BundleDecoder& decoder, const uint8_t* packed, size_t packedBytes, uint8_t* block,
                           size_t blockBytes) {
  BlockHeader header;
  const size_t entries = readBlockHeader(packed, packedBytes, blockBytes, header);
  if (entries == 0) return false;
  uint16_t table[kTableEntries + 1];
  fillTable(header, packed, table, 0, 1);
  table[kTableEntries] = 0;

  // Whole bundles are decoded in place. A shorter last one goes alone through `spare`, since it may end within a round.
  const size_t wholeBundles = blockBytes / kBundleBytes;
  for (size_t first = 0, count; first < bundleCount(blockBytes); first += count) {
    const bool isWhole = first < wholeBundles;
    const size_t bytes = isWhole ? kBundleBytes : blockBytes % kBundleBytes;
    count = isWhole ? std::min<size_t>(kBundlesTogether, wholeBundles - first) : 1;
    BundleEntry entry[kBundlesTogether];
    BundleWork work[kBundlesTogether];
    PaddedBundle padded[kBundlesTogether];
    uint8_t spare[kBundleBytes];
    for (size_t i = 0; i < count; i++) {
      entry[i] = loadFrom<BundleEntry>(packed + entries + (first + i) * sizeof(BundleEntry));
      if (!locateStreams(entry[i], packed, packedBytes, padded[i], work[i])) return false;
      work[i].out = isWhole ? block + (first + i) * kBundleBytes : spare;
    }
    decoder.decode(table, work, static_cast<int>(count), static_cast<int>(roundUp(bytes, kRoundBytes) / kRoundBytes));
    for (size_t i = 0; i < count; i++) {
      if (hashBundle(static_cast<uint32_t>(first + i), work[i].out, bytes) != entry[i].hash) return false;
    }
    if (!isWhole) std::memcpy(block + first * kBundleBytes, spare, bytes);
  }
  return true;
}

bool unpackExpertBlock(const uint8_t* packed, size_t packedBytes, uint8_t* block, size_t blockBytes) {
  static const BundleDecoder fastest = fastestDecoder();
  return unpackExpertBlockWith(fastest, packed, packedBytes, block, blockBytes);
}

}  // namespace deltafin::packing
