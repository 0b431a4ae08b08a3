// The packer of BF16 weights. Its loops run over fixed arrays, which the compiler turns into vector code.
#include "packing/weights.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "io/blocks.h"
#include "packing/weight-format.h"

namespace deltafin::packing {
namespace {

constexpr size_t kChunkGroups = 2048;  // What a thread takes at a time.
constexpr size_t kChecksumEnd = offsetof(WeightsHeader, values);

using Exponents = uint8_t[kGroupValues];

int countBelow(const Exponents& exponents, uint8_t bound) {
  // A byte holds the count of half a group, and bytes make the widest vectors.
  uint8_t first = 0, second = 0;
  for (int i = 0; i < kGroupValues / 2; i++) {
    first += exponents[i] < bound;
    second += exponents[i + kGroupValues / 2] < bound;
  }
  return first + second;
}

// Slides the window of eight exponents down from the largest, for as long as that could still save patches.
int chooseBase(const Exponents& exponents) {
  uint8_t largest = 0;
  for (const uint8_t exponent : exponents) largest = std::max(largest, exponent);
  int best = std::clamp(largest - 7, kLowestBase, kHighestBase), fewest = kGroupValues;
  for (int base = best; base >= kLowestBase; base--) {
    const int above = base + 8 > largest ? 0 : kGroupValues - countBelow(exponents, base + 8);
    if (above >= fewest) break;
    const int outside = above + countBelow(exponents, base);
    if (outside < fewest) best = base, fewest = outside;
  }
  return best;
}

void storeSignsAndMantissas(const uint16_t* values, uint8_t* group) {
  constexpr int kLineWords = kLineValues / 2;
  uint32_t pairs[kGroupLines][kLineWords], stored[kGroupLines / 2][kLineWords];
  std::memcpy(pairs, values, sizeof pairs);
  for (int line = 0; line < kGroupLines; line += 2) {
    for (int i = 0; i < kLineWords; i++) {
      stored[line / 2][i] =
          (pairs[line][i] & kSignsAndMantissas) | rotateLeft(pairs[line + 1][i] & kSignsAndMantissas, 8);
    }
  }
  std::memcpy(group, stored, sizeof stored);
}

void storeCodes(const uint8_t* codes, uint8_t* group) {
  uint16_t first[kLineValues];
  uint8_t last[kLineValues];
  for (int i = 0; i < kLineValues; i++) {
    const auto code = [&](int line) { return codes[line * kLineValues + i]; };
    first[i] = code(0) | code(1) << 3 | code(2) << 6 | code(3) << 9 | code(4) << 12 | code(7) >> 2 << 15;
    last[i] = code(5) | code(6) << 3 | code(7) << 6;
  }
  std::memcpy(group + kFirstCodesAt, first, sizeof first);
  for (int i = 0; i < kLineValues / 2; i++) {
    group[kLastCodesAt + 2 * i] = last[i];
    group[kLastCodesAt + 2 * i + 1] = last[i + kLineValues / 2];
  }
}

void appendPatches(const Exponents& exponents, const uint8_t* isOutside, int base, std::vector<uint16_t>& patches) {
  // The product gathers eight bytes of 0 or 1 into eight bits.
  constexpr uint64_t kGather = 0x0102040810204080;
  for (int start = 0; start < kGroupValues; start += 64) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i += 8) mask |= loadFrom<uint64_t>(isOutside + start + i) * kGather >> 56 << i;
    for (; mask != 0; mask &= mask - 1) {
      const int position = start + __builtin_ctzll(mask);
      patches.push_back(static_cast<uint16_t>(position | (exponents[position] ^ base) << 8));
    }
  }
}

// Returns the group's base exponent.
int packGroup(const uint16_t* values, uint8_t* group, std::vector<uint16_t>& patches) {
  Exponents exponents;
  for (int i = 0; i < kGroupValues; i++) exponents[i] = static_cast<uint8_t>(values[i] >> kExponentShift);
  const int base = chooseBase(exponents);
  uint8_t codes[kGroupValues], isOutside[kGroupValues];
  for (int i = 0; i < kGroupValues; i++) {
    const auto code = static_cast<uint8_t>(exponents[i] - base);
    isOutside[i] = code > 7;
    codes[i] = code > 7 ? 0 : code;
  }
  storeSignsAndMantissas(values, group);
  storeCodes(codes, group);
  appendPatches(exponents, isOutside, base, patches);
  return base;
}

// Threads pack chunks of groups, numbering each chunk's patches from 0. `finish` then puts the patches in a row.
class Packer {
 public:
  Packer(const uint8_t* raw, size_t values, uint8_t* packed, size_t mostPatches)
      : raw_(raw),
        values_(values),
        packed_(packed),
        mostPatches_(mostPatches),
        layout_(values),
        patches_((layout_.groupCount + kChunkGroups - 1) / kChunkGroups) {}

  size_t chunks() const { return patches_.size(); }
  bool fits() const { return patchCount_ <= mostPatches_; }

  void takeChunks() {
    for (size_t chunk; fits() && (chunk = nextChunk_++) < chunks();) {
      std::vector<uint16_t> patches;
      for (size_t group = chunk * kChunkGroups; group < endOf(chunk); group++) {
        uint16_t values[kGroupValues];
        loadGroup(group, values);
        const auto first = static_cast<uint32_t>(patches.size());
        const uint32_t base = packGroup(values, packed_ + layout_.groups + group * kGroupBytes, patches);
        storeTo(entry(group), (base - kLowestBase) << kPatchNumberBits | first);
      }
      patchCount_ += patches.size();
      patches_[chunk] = std::move(patches);
    }
  }

  size_t finish() {
    uint32_t count = 0;
    uint8_t* end = packed_ + layout_.patches;
    for (size_t chunk = 0; chunk < chunks(); chunk++) {
      for (size_t group = chunk * kChunkGroups; group < endOf(chunk); group++) {
        storeTo(entry(group), loadFrom<uint32_t>(entry(group)) + count);
      }
      end = std::copy_n(reinterpret_cast<const uint8_t*>(patches_[chunk].data()), 2 * patches_[chunk].size(), end);
      count += static_cast<uint32_t>(patches_[chunk].size());
    }
    storeTo(entry(layout_.groupCount), count);
    const size_t bytes = layout_.totalBytes(count);
    std::fill(end, packed_ + bytes, 0);
    WeightsHeader header{kWeightsMagic, 0, values_, count, {}};
    storeTo(packed_, header);
    header.checksum = io::crc32c(packed_ + kChecksumEnd, bytes - kChecksumEnd);
    storeTo(packed_, header);
    return bytes;
  }

 private:
  size_t endOf(size_t chunk) const { return std::min(layout_.groupCount, (chunk + 1) * kChunkGroups); }
  uint8_t* entry(size_t group) const { return packed_ + layout_.index + group * sizeof(uint32_t); }

  void loadGroup(size_t group, uint16_t* values) const {
    const size_t count = std::min<size_t>(kGroupValues, values_ - group * kGroupValues);
    std::memcpy(values, raw_ + 2 * group * kGroupValues, 2 * count);
    std::fill(values + count, values + kGroupValues, values[count - 1]);
  }

  const uint8_t* const raw_;
  const size_t values_;
  uint8_t* const packed_;
  const size_t mostPatches_;
  const PackedLayout layout_;
  std::vector<std::vector<uint16_t>> patches_;
  std::atomic<size_t> nextChunk_{0}, patchCount_{0};
};

}  // namespace

size_t packWeights(const uint8_t* raw, size_t values, uint8_t* packed, size_t room, int threads) {
  const PackedLayout layout(values);
  const size_t limit = values == 0 ? 0 : std::min(room, 2 * values - 1) / sizeof(Quad) * sizeof(Quad);
  if (limit < layout.patches) return 0;
  Packer packer(raw, values, packed, std::min<size_t>((limit - layout.patches) / 2, kMaxPatches));
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(threads, packer.chunks())) {
    helpers.push_back(std::async(std::launch::async, [&] { packer.takeChunks(); }));
  }
  packer.takeChunks();
  for (std::future<void>& helper : helpers) helper.get();
  return packer.fits() ? packer.finish() : 0;
}

bool isSoundPackedWeights(const uint8_t* packed, size_t bytes, size_t values) {
  if (bytes < sizeof(WeightsHeader)) return false;
  const auto header = loadFrom<WeightsHeader>(packed);
  return header.magic == kWeightsMagic && header.values == values &&
         bytes == PackedLayout(values).totalBytes(header.patches) &&
         header.checksum == io::crc32c(packed + kChecksumEnd, bytes - kChecksumEnd);
}

bool unpackWeights(const uint8_t* packed, size_t bytes, uint8_t* raw, size_t values) {
  if (!isSoundPackedWeights(packed, bytes, values)) return false;
  const PackedWeights weights(packed, bytes, values);
  for (size_t first = 0; first < values; first += 8) {
    const Quad octet = decodeOctet(weights, static_cast<int64_t>(first));
    if (first + 8 <= values) {
      storeTo(raw + 2 * first, octet);
    } else {
      std::memcpy(raw + 2 * first, &octet, 2 * (values - first));
    }
  }
  return true;
}

}  // namespace deltafin::packing
