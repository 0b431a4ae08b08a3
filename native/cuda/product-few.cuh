// The tiling for groups of up to 8 rows, where memory is the limit. A block owns a few weight rows; its warps take
// one segment each, straight from device memory into registers, and the block adds their sums in order.
#pragma once

#include "cuda/product-math.cuh"

namespace deltafin::cuda::few {

constexpr int kGroupRows = kTileRows;
// One row's parts for one segment. The padding puts neighbouring rows in different banks.
constexpr int kRowOctets = kParts * kLanes + kQuad;

__device__ inline uint4 loadOnce(const uint4* source) {
  uint4 bits;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(source));
  return bits;
}

// Keeps an address in registers. The compiler would work it out again for every load, which slows int8 by a sixth.
template <typename T>
__device__ const T* settled(const T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

// The activations' half of one warp's walk over its segments, whatever form the weights have.
template <typename Format, typename Group, int kTiles>
class RowWalk {
 protected:
  using Sums = float[kTiles][1][4];
  static constexpr int kHalfOctets = kSegmentOctets / 2;

  __device__ RowWalk(const Group& group, int depth, Octet* parts)
      : group_(group), depth_(depth), parts_(parts), segment_(warpIndex()) {
    firstRow_ = settled(group.input(0) + octetStart());
  }

  __device__ void advanceRows(int segments) {
    segment_ += segments;
    firstRow_ = settled(firstRow_ + segments * kSegmentColumns);
  }

  __device__ void loadFirstRow() { firstRowOctet_ = loadFloats(firstRow_, octetStart() < depth_); }

  __device__ void splitRows() const {
    Octet* parts = parts_ + laneIndex();
    splitOctet<Format>(parts, kLanes, firstRowOctet_);
#pragma unroll 1
    for (int first = 1; first < group_.rows; first += kRowsTogether) {
      Floats x[kRowsTogether];
#pragma unroll
      for (int i = 0; i < kRowsTogether; i++) {
        x[i] = loadFloats(group_.input(min(first + i, group_.rows - 1)) + octetStart(), octetStart() < depth_);
      }
#pragma unroll
      for (int i = 0; i < kRowsTogether; i++) {
        if (first + i < group_.rows) splitOctet<Format>(parts + (first + i) * kRowOctets, kLanes, x[i]);
      }
    }
  }

  // The activations of one octet of the segment, as `multiplyOctet` takes them.
  __device__ auto activations(int octet) const {
    const Octet* parts = parts_ + min(laneIndex() / kQuad, group_.rows - 1) * kRowOctets + laneIndex() % kQuad;
    return [=](int part, int) { return parts[part * kLanes + octet * kQuad]; };
  }

  // Writes a segment's sums as [row][weight row].
  __device__ void storeSums(const Sums& sums, float* result) const {
#pragma unroll
    for (int i = 0; i < kTiles * 4; i++) {
      const int tile = i / 4, row = rowOfSum(i % 4);
      if (row < group_.rows) result[(row * kTiles + tile) * kTileWeights + weightOfSum(i % 4)] = sums[tile][0][i % 4];
    }
  }

  const Group& group_;
  const int depth_;
  Octet* const parts_;
  int segment_;

 private:
  static constexpr int kRowsTogether = 2;

  __device__ int octetStart() const {
    return segment_ * kSegmentColumns + octetColumn<Format>(laneIndex() / kQuad, laneIndex() % kQuad);
  }

  const float* firstRow_;  // This lane's place in the segment.
  Floats firstRowOctet_;
};

// As many tiles as leave room in the registers for a whole segment. Gate and up need one each.
template <typename Format>
constexpr int kTilesOf = Format::kStepOctets == 1 ? 1 : 2;

// One warp's walk over its segments. Half of a segment's registers are refilled while the other half is multiplied.
template <typename Product>
class SegmentWalk : RowWalk<typename Product::Format, typename Product::Group, kTilesOf<typename Product::Format>> {
 public:
  using Format = typename Product::Format;
  static constexpr int kTiles = kTilesOf<Format>;
  static constexpr int kMaxWarps = 16;  // Of a multiprocessor, which leaves each thread 128 registers.
  static constexpr int kOwnOctets = 0;  // The shared memory that it needs, before the activations' parts.

  __device__ SegmentWalk(const Product& product, const typename Product::Group& group, int firstWeight, Octet* shared)
      : Rows(group, product.depth, shared) {
    const int chunk = this->segment_ * kSegmentChunks + laneIndex() % kQuad;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) {
      const int weightRow = min(firstWeight + i * 8 + laneIndex() / kQuad, product.weightRows - 1);
      weights_[i] = settled(group.weights(weightRow) + chunk);
      if constexpr (Format::kScaled) scales_[i] = settled(group.scales(weightRow) + chunk);
    }
    loadHalf<0>();
    loadHalf<1>();
  }

  // Writes the segment's sums, and starts to load the one `stride` further on.
  __device__ void sum(float* result, int stride) {
    this->splitRows();
    __syncwarp();
    Sums sums = {};
    multiplyHalf<0>(sums);
    advance(stride);
    loadHalf<0>();
    multiplyHalf<1>(sums);
    loadHalf<1>();
    this->storeSums(sums, result);
  }

 private:
  using Rows = RowWalk<Format, typename Product::Group, kTiles>;
  using Sums = typename Rows::Sums;
  static constexpr int kHalfOctets = Rows::kHalfOctets, kHalfSteps = kHalfOctets / Format::kStepOctets;
  static constexpr int kSegmentChunks = kSegmentColumns / kLaneColumns<Format>;

  __device__ void advance(int segments) {
    this->advanceRows(segments);
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) {
      weights_[i] = settled(weights_[i] + segments * kSegmentChunks);
      if constexpr (Format::kScaled) scales_[i] = settled(scales_[i] + segments * kSegmentChunks);
    }
  }

  // Past the end of a row the registers keep its earlier weights, which then meet activations of zero.
  template <int kHalf>
  __device__ void loadHalf() {
    if (kHalf == 0) this->loadFirstRow();
    const int laneStart = this->segment_ * kSegmentColumns + laneIndex() % kQuad * kLaneColumns<Format>;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; i++) {
#pragma unroll
      for (int step = 0; step < kHalfSteps; step++) {
        const int chunk = (kHalf * kHalfSteps + step) * kQuad;
        if (laneStart + chunk * kLaneColumns<Format> >= this->depth_) continue;
        steps_[kHalf][step][i].bits = loadOnce(weights_[i] + chunk);
        if constexpr (Format::kScaled) steps_[kHalf][step][i].scale = __ldg(scales_[i] + chunk);
      }
    }
  }

  template <int kHalf>
  __device__ void multiplyHalf(Sums& sums) const {
    if constexpr (Format::kScaled) {
      uint32_t largest = 0;
#pragma unroll
      for (const WeightStep& step : steps_[kHalf][0]) largest = max(largest, step.scale);
      static_assert(kHalfSteps == 1);
      if (__any_sync(kAllLanes, largest > Format::kLargestPlainScale)) return multiplyOctets<kHalf, true>(sums);
    }
    multiplyOctets<kHalf, false>(sums);
  }

  template <int kHalf, bool kAnyScale>
  __device__ void multiplyOctets(Sums& sums) const {
#pragma unroll
    for (int octet = 0; octet < kHalfOctets; octet++) {
      multiplyOctet<Format, kAnyScale>(sums, steps_[kHalf][octet / Format::kStepOctets], octet % Format::kStepOctets,
                                       this->activations(kHalf * kHalfOctets + octet));
    }
  }

  // This lane's places in the segment.
  const uint4* weights_[2 * kTiles];
  const uint8_t* scales_[2 * kTiles];
  WeightStep steps_[2][kHalfSteps][2 * kTiles] = {};
};

template <typename Product, typename Walk>
__global__ void __launch_bounds__(Walk::kMaxWarps* kLanes, 1) kernel(const __grid_constant__ Product product) {
  constexpr int kWeights = Walk::kTiles * kTileWeights;
  extern __shared__ Octet shared[];
  const auto group = product.group(blockIdx.x % product.groups);
  const int firstWeight = blockIdx.x / product.groups * kWeights;
  const int warps = blockDim.x / kLanes, count = group.rows * kWeights;
  const int segments = divideUp(product.depth, kSegmentColumns);
  const int warpOctets = Walk::kOwnOctets + group.rows * kRowOctets;
  float* totals = reinterpret_cast<float*>(shared + warps * warpOctets);

  Walk walk(product, group, firstWeight, shared + warpIndex() * warpOctets);
  for (int first = 0, round = 0; first < segments; first += warps, round++) {
    // Rounds alternate between two areas, so one barrier a round is enough.
    float* results = totals + (1 + round % 2 * warps) * count;
    if (first + warpIndex() < segments) walk.sum(results + warpIndex() * count, warps);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      float total = round == 0 ? 0.0f : totals[i];
#pragma unroll 1
      for (int warp = 0; warp < min(warps, segments - first); warp++) total += results[warp * count + i];
      totals[i] = total;
    }
  }
  __syncthreads();

  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int row = i / kWeights, weight = i % kWeights;
    if constexpr (Product::kPaired) {
      if (weight < kTileWeights) group.store(row, firstWeight / 2 + weight, totals[i], totals[i + kTileWeights]);
    } else if (firstWeight + weight < product.weightRows) {
      group.store(row, firstWeight + weight, totals[i]);
    }
  }
}

// `rows` is the size of the largest group.
template <typename Product, typename Walk = SegmentWalk<Product>>
void multiply(const Workspace& workspace, const Product& product, int rows) {
  constexpr int kTiles = Walk::kTiles, kMaxWarps = Walk::kMaxWarps;
  const int64_t blocks = int64_t{product.groups} * divideUp(product.weightRows, kTiles * kTileWeights);
  const size_t sumBytes = rows * kTiles * kTileWeights * sizeof(float);
  const size_t warpBytes = (Walk::kOwnOctets + rows * kRowOctets) * sizeof(Octet) + 2 * sumBytes;

  // Small blocks overlap each other's waits. Large ones win when blocks are too few to fill the GPU, and with more
  // rows, where many small blocks' shared memory would crowd out the L1 cache.
  const int filling = std::max(2, static_cast<int>(kMaxWarps * workspace.multiprocessors / blocks));
  const int fitting = static_cast<int>((Workspace::kMaxSharedBytes - sumBytes) / warpBytes);
  const int limit = std::min({rows > 2 ? kMaxWarps : filling, fitting, kMaxWarps});
  const int segments = divideUp(product.depth, kSegmentColumns);
  const int warps = divideUp(segments, divideUp(segments, limit));
  workspace.launch(kernel<Product, Walk>, {blocks, warps * kLanes, warps * warpBytes + sumBytes}, product);
}

}  // namespace deltafin::cuda::few
