// The format of packed BF16 weights, and the steps of decoding that every backend shares. See docs/packing.md.
//
// A value keeps its sign and mantissa in a byte, and its exponent as three bits above its group's base. An exponent
// outside those eight is put right by a patch. No decoder trusts the bytes: any of them give some values, in bounds.
#pragma once

#include "packing/portable.h"

namespace deltafin::packing {

constexpr uint32_t kWeightsMagic = 0x31574644;  // "DFW1"

struct WeightsHeader {
  uint32_t magic;
  uint32_t checksum;  // CRC32C of all the bytes after it.
  uint64_t values;
  uint32_t patches;
  uint32_t zeros[3];
};

constexpr int kLineValues = 32, kGroupLines = 8, kGroupValues = kGroupLines * kLineValues;
// A group is 64 bytes of signs and mantissas for every two lines, then the first and the last bits of the codes.
constexpr int kLinePairBytes = 64, kFirstCodesAt = 256, kLastCodesAt = 320, kGroupBytes = 352;
constexpr int kFirstCodeLines = 5;

// A group's entry in the index is the number of its first patch, with its base exponent in the bits above.
constexpr int kPatchNumberBits = 26;
constexpr uint32_t kMaxPatches = (1u << kPatchNumberBits) - 1;
constexpr int kLowestBase = 72, kHighestBase = kLowestBase + 63;

constexpr int kExponentShift = 7;
constexpr uint32_t kBothHalves = 0x00010001, kSignsAndMantissas = 0x807f807f;

// Where the parts of a packed matrix start, in bytes.
struct PackedLayout {
  HOST_DEVICE explicit PackedLayout(uint64_t values)
      : groupCount((values + kGroupValues - 1) / kGroupValues),
        groups(sizeof(WeightsHeader)),
        index(groups + groupCount * kGroupBytes),
        patches(index + (groupCount + 1) * sizeof(uint32_t)) {}

  HOST_DEVICE size_t totalBytes(size_t patchCount) const { return roundUp(patches + 2 * patchCount, sizeof(Quad)); }

  size_t groupCount, groups, index, patches;
};

struct PatchRange {
  uint32_t first, count;
};

struct PackedWeights {
  // `bytes` is at least the layout's `patches`.
  PackedWeights(const void* start, size_t bytes, uint64_t values) {
    const PackedLayout layout(values);
    groups = static_cast<const uint8_t*>(start) + layout.groups;
    index = static_cast<const uint8_t*>(start) + layout.index;
    patches = static_cast<const uint8_t*>(start) + layout.patches;
    patchRoom = static_cast<uint32_t>(smaller<size_t>((bytes - layout.patches) / 2, kMaxPatches));
  }

  HOST_DEVICE const uint8_t* group(int64_t number) const { return groups + number * kGroupBytes; }
  HOST_DEVICE uint32_t entry(int64_t number) const { return loadFrom<uint32_t>(index + number * sizeof(uint32_t)); }
  // The low byte is a position in the group, and the high byte is XORed into the exponent there.
  HOST_DEVICE uint32_t patch(uint32_t number) const { return loadFrom<uint16_t>(patches + 2 * size_t{number}); }

  HOST_DEVICE PatchRange patchesBetween(uint32_t entry, uint32_t nextEntry) const {
    const uint32_t end = smaller(nextEntry & kMaxPatches, patchRoom), first = smaller(entry & kMaxPatches, end);
    return {first, smaller<uint32_t>(end - first, kGroupValues)};
  }

  const uint8_t *groups, *index, *patches;
  uint32_t patchRoom;
};

// The base exponent of a group, in the place of each half's exponent.
HOST_DEVICE uint32_t biasOf(uint32_t entry) {
  return ((entry >> kPatchNumberBits) + kLowestBase) * (kBothHalves << kExponentShift);
}

// Turns `pairs` from a line's stored signs and mantissas into BF16 pairs, without their patches. For an odd line they
// have been rotated right by a byte, and for the second half of a line `lastCodes` has been shifted right by one.
// A Word is 32 bits or a vector of such; it goes by reference, since wide vectors have no fixed calling convention.
template <typename Word>
HOST_DEVICE void addExponents(Word& pairs, int line, const Word& firstCodes, const Word& lastCodes, uint32_t bias) {
  constexpr uint32_t kOne = kBothHalves << kExponentShift;
  const Word& codes = line < kFirstCodeLines ? firstCodes : lastCodes;
  const int place = 3 * (line < kFirstCodeLines ? line : line - kFirstCodeLines);
  const Word moved = place <= kExponentShift ? codes << (kExponentShift - place) : codes >> (place - kExponentShift);
  // The last line's third bit is the one that five codes leave over in the first word.
  const Word code = line < kGroupLines - 1 ? moved & 7 * kOne : (moved & 3 * kOne) | (firstCodes >> 6 & 4 * kOne);
  pairs = (pairs & kSignsAndMantissas) | (code + bias);
}

// One quarter of a line, which is eight values, without their patches.
HOST_DEVICE Quad decodeQuarter(int line, int quarter, Quad stored, const Quad& firstCodes, const Quad& lastCodes,
                               uint32_t bias) {
  UNROLLED_ON_DEVICE
  for (int i = 0; i < 4; i++) {
    if (line % 2 == 1) stored.words[i] = rotateLeft(stored.words[i], 24);
    addExponents(stored.words[i], line, firstCodes.words[i], lastCodes.words[i] >> (quarter / 2 * 8), bias);
  }
  return stored;
}

// The eight values from `first`, which is a multiple of 8.
HOST_DEVICE Quad decodeOctet(const PackedWeights& packed, int64_t first) {
  const int64_t number = first / kGroupValues;
  const int octet = static_cast<int>(first % kGroupValues / 8), line = octet / 4, quarter = octet % 4;
  const uint8_t* group = packed.group(number);
  const uint32_t entry = packed.entry(number);
  const PatchRange range = packed.patchesBetween(entry, packed.entry(number + 1));
  Quad pairs = decodeQuarter(line, quarter, loadFrom<Quad>(group + line / 2 * kLinePairBytes + quarter * sizeof(Quad)),
                             loadFrom<Quad>(group + kFirstCodesAt + quarter * sizeof(Quad)),
                             loadFrom<Quad>(group + kLastCodesAt + quarter % 2 * sizeof(Quad)), biasOf(entry));
  for (uint32_t done = 0; done < range.count; done++) {
    const uint32_t patch = packed.patch(range.first + done);
    const uint32_t change = patch >> 8 << (kExponentShift + patch % 2 * 16);
    const int pair = static_cast<int>(patch % 256 / 2) - 4 * octet;
    UNROLLED_ON_DEVICE
    for (int i = 0; i < 4; i++) pairs.words[i] ^= pair == i ? change : 0;
  }
  return pairs;
}

}  // namespace deltafin::packing
