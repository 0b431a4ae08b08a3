// The host's inner loops for packed expert blocks. Each decodes a few bundles whose bounds have been checked.
#pragma once

#include <vector>

#include "packing/block-format.h"

namespace deltafin::packing {

// As many bundles as it takes to hide the latency of a vector's look-ups.
constexpr int kBundlesTogether = 4;
// A decoder may read this far from the start of a stream, whatever its bits are.
constexpr size_t kStreamReach = kMaxStreamBytes + sizeof(uint64_t);

struct BundleWork {
  const uint8_t* streams;
  uint32_t bits[kBundleStreams];  // Where each stream starts in `streams`.
  uint8_t* out;
};

struct BundleDecoder {
  const char* name;
  // `table` has one spare entry at its end. There are 1 to kBundlesTogether bundles, and `bits` is used up.
  void (*decode)(const uint16_t* table, BundleWork* bundles, int count, int rounds);
};

// Those that this processor can run.
std::vector<BundleDecoder> bundleDecoders();

bool unpackExpertBlockWith(const BundleDecoder& decoder, const uint8_t* packed, size_t packedBytes, uint8_t* block,
                           size_t blockBytes);

}  // namespace deltafin::packing
