// Decodes packed BF16 weights into a tile that stays in the cache.
#pragma once

// An instruction set with a cheaper way overloads this.
template <typename Words>
INLINE Words rotateRightByByte(Words words) {
  return words >> 8 | words << 24;
}

// A group of packed weights, without its patches.
INLINE void decodeGroup(const uint8_t* group, uint32_t bias, uint16_t* values) {
  using namespace packing;
  constexpr int kLineWords = kLineValues / 2, kLastCodeWords = kLineWords / 2;
  UNROLLED
  for (int word = 0; word < kLineWords; word += kLanes) {
    const Bits firstCodes = loadAs<Bits>(group + kFirstCodesAt + 4 * word);
    // The second half of a line has its last codes in the same words as the first, one byte up.
    Bits lastCodes;
    if constexpr (kLanes <= kLastCodeWords) {
      lastCodes = loadAs<Bits>(group + kLastCodesAt + word % kLastCodeWords * 4) >> (word / kLastCodeWords * 8);
    } else {
      typedef uint32_t Half __attribute__((vector_size(4 * kLastCodeWords)));
      const Half stored = loadAs<Half>(group + kLastCodesAt), both[2] = {stored, stored >> 8};
      lastCodes = loadAs<Bits>(both);
    }
    UNROLLED
    for (int line = 0; line < kGroupLines; ++line) {
      Bits pairs = loadAs<Bits>(group + line / 2 * kLinePairBytes + 4 * word);
      if (line % 2 == 1) pairs = rotateRightByByte(pairs);
      addExponents(pairs, line, firstCodes, lastCodes, bias);
      std::memcpy(values + line * kLineValues + 2 * word, &pairs, sizeof pairs);
    }
  }
}

// Fills a tile of at most 65,536 values with runs of packed weights. The patches of all runs are listed, and applied in
// one loop at the end, because a loop of a few turns for each group would be mispredicted nearly every time.
class TileDecoder {
 public:
  static constexpr int kGroup = packing::kGroupValues;

  // The most values of the tile that a run of `count` takes, since whole groups are decoded.
  static constexpr int64_t roomFor(int64_t count) { return packing::roundUp(count, kGroup) + kGroup; }

  TileDecoder(const packing::PackedWeights& packed, uint16_t* tile) : packed_(packed), tile_(tile) {}

  // Returns where the value `first` will be once `finish` has been called. Prefetches `ahead` groups further on.
  INLINE WeightRow add(int64_t first, int64_t count, int64_t ahead) {
    const WeightRow row{reinterpret_cast<const uint8_t*>(tile_ + filled_ + first % kGroup), nullptr};
    const int64_t end = (first + count + kGroup - 1) / kGroup;
    uint32_t entry = packed_.entry(first / kGroup);
    __builtin_prefetch(packed_.index + (end + 16) * sizeof entry);
    __builtin_prefetch(packed_.patches + 2 * size_t{entry & packing::kMaxPatches} + 96);
    for (int64_t group = first / kGroup; group < end; ++group, filled_ += kGroup) {
      UNROLLED
      for (int at = 0; at < packing::kGroupBytes; at += 64) __builtin_prefetch(packed_.group(group + ahead) + at);
      const uint32_t next = packed_.entry(group + 1);
      decodeGroup(packed_.group(group), packing::biasOf(entry), tile_ + filled_);
      list(packed_.patchesBetween(entry, next));
      entry = next;
    }
    return row;
  }

  INLINE void finish() {
    for (uint32_t i = 0; i < listed_; ++i) tile_[places_[i]] ^= changes_[i];
    listed_ = 0;
  }

 private:
  typedef uint16_t Patches __attribute__((vector_size(16)));
  static constexpr uint32_t kTogether = sizeof(Patches) / sizeof(uint16_t), kMostListed = 256;

  INLINE void list(packing::PatchRange range) {
    if (__builtin_expect(range.count > kTogether || range.first + kTogether > packed_.patchRoom, false)) {
      for (uint32_t i = 0; i < range.count; ++i) {
        const uint32_t patch = packed_.patch(range.first + i);
        tile_[filled_ + patch % 256] ^= patch >> 8 << packing::kExponentShift;
      }
      return;
    }
    const auto patches = loadAs<Patches>(packed_.patches + 2 * size_t{range.first});
    const Patches places = (patches & 255) + static_cast<uint16_t>(filled_);
    const Patches changes = patches >> 8 << packing::kExponentShift;
    std::memcpy(places_ + listed_, &places, sizeof places);
    std::memcpy(changes_ + listed_, &changes, sizeof changes);
    listed_ += range.count;
    if (listed_ > kMostListed) finish();
  }

  const packing::PackedWeights packed_;
  uint16_t* const tile_;
  uint32_t filled_ = 0, listed_ = 0;
  uint16_t places_[kMostListed + kTogether], changes_[kMostListed + kTogether];
};
