// A warp's walk over packed BF16 weights, for the tiling of few rows. It decodes them in registers into the very octets
// that the BF16 walk loads, so the sums have the same bits. A segment of a weight row is one packed group.
//
// A register cannot be chosen at run time, so patches go through shared memory: every weight of the segment has a byte
// there that is XORed into its exponent, and that is zero unless a patch was written to it.
#pragma once

#include "cuda/product-few.cuh"
#include "packing/weight-format.h"

namespace deltafin::cuda::few {

// Decoding already leaves each pair in the register where an MMA wants it.
struct DecodedBf16 : Bf16 {
  template <bool kAnyScale>
  __device__ static Octet widen(const WeightStep& step, int) {
    return {{step.bits.x, step.bits.y, step.bits.z, step.bits.w}};
  }
};

// Besides what product-math.cuh lists, the product has `packed` and `firstPackedGroup(head, weightRow)`.
template <typename Product>
class PackedWalk : RowWalk<Bf16, typename Product::Group, 1> {
  static_assert(packing::kGroupValues == kSegmentColumns && packing::kGroupLines == kSegmentOctets);
  static constexpr int kLinePairs = packing::kGroupLines / 2;

 public:
  static constexpr int kTiles = 1;
  static constexpr int kMaxWarps = 12;  // With 16, a thread's registers would spill.
  // The patch bytes, as [weight row][pair of lines][lane of the quad]. Padding puts neighbouring rows in different
  // banks.
  static constexpr int kRowChanges = (kLinePairs + 1) * kQuad, kOwnOctets = kTileWeights * kRowChanges;

  __device__ PackedWalk(const Product& product, const typename Product::Group& group, int firstWeight, Octet* shared)
      : Rows(group, product.depth, shared + kOwnOctets),
        packed_(product.packed),
        changes_(shared + laneIndex() / kQuad * kRowChanges) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int weightRow = min(firstWeight + i * 8 + laneIndex() / kQuad, product.weightRows - 1);
      rows_[i].group = product.firstPackedGroup(group.head, weightRow) + this->segment_;
    }
    loadEntries(0);
    loadHalf<0>();
    loadHalf<1>();
#pragma unroll
    for (int i = 0; i < kOwnOctets; i += kLanes) shared[i + laneIndex()] = {};
    loadPatches();
    loadEntries(blockDim.x / kLanes);
    __syncwarp();
  }

  // Writes the segment's sums, and starts to load the one `stride` further on. Its patches are found through the index,
  // so that is loaded a segment earlier still. A barrier lies between any two calls.
  __device__ void sum(float* result, int stride) {
    prefetchGroups(stride);
    this->splitRows();
    writePatches();
    __syncwarp();
    Codes codes[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      codes[i] = {rows_[i].firstCodes, rows_[i].bias};
      rows_[i].group += stride;
    }
    this->advanceRows(stride);
    loadPatches();
    loadEntries(stride);
    typename Rows::Sums sums = {};
    multiplyHalf<0>(sums, codes);
    loadHalf<0>();
    multiplyHalf<1>(sums, codes);
    loadHalf<1>();
    this->storeSums(sums, result);
  }

 private:
  using Rows = RowWalk<Bf16, typename Product::Group, 1>;
  using Quad = packing::Quad;
  // The four lanes of a weight row hold this many patches each. Hardly any group has more.
  static constexpr int kHeldPatches = 3;

  // What both halves of a segment need, and so must outlast the loading of the next one's first half.
  struct Codes {
    Quad first;
    uint32_t bias;
  };

  struct Row {
    uint32_t group = 0;
    uint32_t entries[2] = {};  // The index's entries for the next segment's group and the one after it.
    uint32_t bias = 0;
    packing::PatchRange range = {};
    uint32_t patches[kHeldPatches] = {};
    Quad stored[kLinePairs] = {}, firstCodes = {}, lastCodes = {};
  };

  __device__ static int quarter() { return laneIndex() % kQuad; }
  __device__ bool isPresent(int ahead = 0) const { return (this->segment_ + ahead) * kSegmentColumns < this->depth_; }

  __device__ static Quad loadQuad(const uint8_t* source) {
    const uint4 bits = loadOnce(reinterpret_cast<const uint4*>(source));
    return {{bits.x, bits.y, bits.z, bits.w}};
  }

  // The GPU waits for all of a warp's loads together, so those issued late in a segment would stall it for a whole trip
  // to memory. Asked for early, they only come from the L2 cache.
  __device__ void prefetchGroups(int ahead) const {
    if (!isPresent(ahead)) return;
#pragma unroll
    for (const Row& row : rows_) {
      const uint8_t* group = packed_.group(row.group + ahead) + quarter() * kSectorBytes;
#pragma unroll
      for (int at = 0; at < packing::kGroupBytes; at += kQuad * kSectorBytes) prefetchSector(group + at);
    }
  }

  __device__ void loadEntries(int ahead) {
    if (!isPresent(ahead)) return;
#pragma unroll
    for (Row& row : rows_) {
      const auto* entries = reinterpret_cast<const uint32_t*>(packed_.index) + (row.group + ahead);
      row.entries[0] = __ldg(entries);
      row.entries[1] = __ldg(entries + 1);
    }
  }

  __device__ void loadPatches() {
    if (!isPresent()) return;
#pragma unroll
    for (Row& row : rows_) {
      row.bias = packing::biasOf(row.entries[0]);
      row.range = packed_.patchesBetween(row.entries[0], row.entries[1]);
      const auto* patches = reinterpret_cast<const uint16_t*>(packed_.patches) + (row.range.first + quarter());
#pragma unroll
      for (int i = 0; i < kHeldPatches; i++) {
        if (quarter() + i * kQuad < row.range.count) row.patches[i] = __ldg(patches + i * kQuad);
      }
    }
  }

  template <int kHalf>
  __device__ void loadHalf() {
    if (kHalf == 0) this->loadFirstRow();
    if (!isPresent()) return;
#pragma unroll
    for (Row& row : rows_) {
      const uint8_t* group = packed_.group(row.group) + quarter() * sizeof(Quad);
#pragma unroll
      for (int i = 2 * kHalf; i < 2 * kHalf + 2; i++) row.stored[i] = loadQuad(group + i * packing::kLinePairBytes);
      if (kHalf == 0) row.firstCodes = loadQuad(group + packing::kFirstCodesAt);
      if (kHalf == 1) row.lastCodes = loadQuad(group + packing::kLastCodesAt - quarter() / 2 * 2 * sizeof(Quad));
    }
  }

  __device__ Octet* changesOf(int row) const { return changes_ + row * 8 * kRowChanges; }

  // From the top, a position's bits are its line (3), its lane (2) and its place in the octet (3). The line's lowest
  // bit moves below the lane's. The lowest two bits swap, so that a pair of values has bytes 0 and 2, or 1 and 3, of a
  // word.
  __device__ void writePatch(int row, uint32_t patch) const {
    const uint32_t byte = (patch & 0xc4) | (patch << 1 & 0x32) | (patch >> 2 & 0x08) | (patch >> 1 & 0x01);
    reinterpret_cast<uint8_t*>(changesOf(row))[byte] = patch >> 8;
  }

  __device__ void writePatches() const {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const Row& row = rows_[i];
#pragma unroll
      for (int held = 0; held < kHeldPatches; held++) {
        if (quarter() + held * kQuad < row.range.count) writePatch(i, row.patches[held]);
      }
#pragma unroll 1
      for (uint32_t more = quarter() + kHeldPatches * kQuad; more < row.range.count; more += kQuad) {
        writePatch(i, packed_.patch(row.range.first + more));
      }
    }
  }

  template <int kHalf>
  __device__ void multiplyHalf(typename Rows::Sums& sums, const Codes (&codes)[2]) const {
    constexpr uint32_t kExponents = ~packing::kSignsAndMantissas;
#pragma unroll
    for (int pair = 2 * kHalf; pair < 2 * kHalf + 2; pair++) {
      Octet changes[2];
#pragma unroll
      for (int i = 0; i < 2; i++) {
        Octet& mine = changesOf(i)[pair * kQuad + quarter()];
        changes[i] = mine;
        mine = {};
      }
#pragma unroll
      for (int line = 2 * pair; line < 2 * pair + 2; line++) {
        WeightStep steps[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
          const Quad plain = packing::decodeQuarter(line, quarter(), rows_[i].stored[pair], codes[i].first,
                                                    rows_[i].lastCodes, codes[i].bias);
          const uint32_t low = changes[i].pairs[line % 2 * 2], high = changes[i].pairs[line % 2 * 2 + 1];
          steps[i].bits = {plain.words[0] ^ (low << 7 & kExponents), plain.words[1] ^ (low >> 1 & kExponents),
                           plain.words[2] ^ (high << 7 & kExponents), plain.words[3] ^ (high >> 1 & kExponents)};
        }
        multiplyOctet<DecodedBf16, false>(sums, steps, 0, this->activations(line));
      }
    }
  }

  const packing::PackedWeights& packed_;
  Octet* const changes_;  // Of this lane's first weight row.
  Row rows_[2];
};

}  // namespace deltafin::cuda::few
