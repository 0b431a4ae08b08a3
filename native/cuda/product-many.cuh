// The tiling for groups of up to 64 rows, where the tensor cores are the limit. One kernel splits the activations into
// scratch; a second streams them and the weights through shared memory, each block walking whole sums.
#pragma once

#include "cuda/product-math.cuh"

namespace deltafin::cuda::many {

constexpr int kGroupRows = 64;
constexpr int kWeightTiles = 4, kRowTiles = 4;  // Per warp.
constexpr int kWarpWeights = kWeightTiles * kTileWeights, kWarpRows = kRowTiles * kTileRows;
constexpr int kRowWarps = kGroupRows / kWarpRows;
constexpr int kWeightWarps = 2;
constexpr int kBlockWeights = kWeightWarps * kWarpWeights, kThreads = kWeightWarps * kRowWarps * kLanes;
constexpr int kStages = 4;
// Groups that run side by side, so that they and the weights they meet share the L2 cache.
constexpr int kBandGroups = 16;

// One octet of every row of a group, as [part][row][lane of the quad].
constexpr int kPartOctets = kGroupRows * kQuad;
constexpr int kSliceOctets = kParts * kPartOctets;

template <typename Format>
__host__ __device__ int slicesOf(int depth) {
  return divideUp(depth, kStepColumns<Format>) * Format::kStepOctets;
}

template <typename Format>
size_t scratchPerGroup(int depth) {
  return slicesOf<Format>(depth) * sizeof(Octet) * kSliceOctets;
}

template <typename Product>
__global__ void split(const __grid_constant__ Product product, Octet* slices) {
  using Format = typename Product::Format;
  const int count = slicesOf<Format>(product.depth);
  const auto group = product.group(blockIdx.x / count);
  const int row = threadIdx.x / kQuad, column = octetColumn<Format>(blockIdx.x % count, threadIdx.x % kQuad);
  const Floats x =
      loadFloats(group.input(min(row, group.rows - 1)) + column, row < group.rows && column < product.depth);
  splitOctet<Format>(slices + int64_t{blockIdx.x} * kSliceOctets + threadIdx.x, kPartOctets, x);
}

struct Stage {
  Octet activations[kSliceOctets];
  uint4 weights[kBlockWeights * kQuad];
};

constexpr int kWeightCopies = kBlockWeights * kQuad / kThreads;  // Per thread and step.

// Keeps the next slices, and the weight steps that begin in them, on their way into shared memory.
template <typename Format>
struct Feeder {
  Stage* stages;
  const Octet* slices;
  const uint4* weights[kWeightCopies];
  int depth;

  // Slices past the end are zeros, so that the loop has no branch.
  __device__ void request(unsigned slice) const {
    const bool present = slice < slicesOf<Format>(depth);
    const Octet* source = slices + (present ? slice * kSliceOctets : 0) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kSliceOctets; i += kThreads) {
      copyAsync(&stages[slice % kStages].activations[i + threadIdx.x], source + i, present);
    }
    if (slice % Format::kStepOctets == 0) requestWeights(slice);
    commitCopies();
  }

  __device__ void requestWeights(unsigned slice) const {
    const int chunk = slice / Format::kStepOctets * kQuad + threadIdx.x % kQuad;
    const bool present = chunk * kLaneColumns<Format> < depth;
#pragma unroll
    for (int i = 0; i < kWeightCopies; i++) {
      copyAsync(&stages[slice % kStages].weights[i * kThreads + threadIdx.x], weights[i] + (present ? chunk : 0),
                present);
    }
  }
};

using Sums = float[kWeightTiles][kRowTiles][4];

template <typename Product, typename Group>
__device__ void storeSums(const Product& product, const Group& group, const Sums& totals, int firstWeight,
                          int firstRow) {
#pragma unroll
  for (int i = 0; i < kWeightTiles * kRowTiles * 4; i++) {
    const int m = i / (kRowTiles * 4), n = i / 4 % kRowTiles, sum = i % 4;
    const int tile = firstWeight + m * kTileWeights, row = firstRow + n * kTileRows + rowOfSum(sum);
    if (row >= group.rows || tile + weightOfSum(sum) >= product.weightRows) continue;
    if constexpr (Product::kPaired) {
      if (m % 2 == 0) group.store(row, tile / 2 + weightOfSum(sum), totals[m][n][sum], totals[m | 1][n][sum]);
    } else {
      group.store(row, tile + weightOfSum(sum), totals[m][n][sum]);
    }
  }
}

template <typename Product, typename Group>
__device__ void loadScales(WeightStep (&steps)[2 * kWeightTiles], const Product& product, const Group& group,
                           int firstWeight, int step) {
  using Format = typename Product::Format;
  if constexpr (Format::kScaled) {
    const int chunk = step * kQuad + laneIndex() % kQuad;
#pragma unroll
    for (int i = 0; i < 2 * kWeightTiles; i++) {
      const int weightRow = min(firstWeight + i * 8 + laneIndex() / kQuad, product.weightRows - 1);
      steps[i].scale = chunk * kLaneColumns<Format> < product.depth ? __ldg(group.scales(weightRow) + chunk) : 0;
    }
  }
}

template <typename Product>
__global__ void __launch_bounds__(kThreads) kernel(const __grid_constant__ Product product, const Octet* slices) {
  using Format = typename Product::Format;
  extern __shared__ Octet shared[];
  const int bandBlocks = kBandGroups * divideUp(product.weightRows, kBlockWeights);
  const int bandStart = blockIdx.x / bandBlocks * kBandGroups, inBand = blockIdx.x % bandBlocks;
  const int bandGroups = min(kBandGroups, product.groups - bandStart);
  const int groupIndex = bandStart + inBand % bandGroups, blockWeight = inBand / bandGroups * kBlockWeights;
  const int warpWeight = warpIndex() / kRowWarps * kWarpWeights, warpRow = warpIndex() % kRowWarps * kWarpRows;
  const int count = slicesOf<Format>(product.depth);
  const auto group = product.group(groupIndex);

  Feeder<Format> feeder{
      reinterpret_cast<Stage*>(shared), slices + int64_t{groupIndex} * count * kSliceOctets, {}, product.depth};
#pragma unroll
  for (int i = 0; i < kWeightCopies; i++) {
    const int weightRow = blockWeight + (i * kThreads + threadIdx.x) / kQuad;
    feeder.weights[i] = group.weights(min(weightRow, product.weightRows - 1));
  }
  for (int slice = 0; slice < kStages - 1; slice++) feeder.request(slice);

  WeightStep steps[2 * kWeightTiles];
  const auto loadStep = [&](int slice) {
#pragma unroll
    for (int i = 0; i < 2 * kWeightTiles; i++) {
      steps[i].bits = feeder.stages[slice % kStages].weights[warpWeight * kQuad + i * kLanes + laneIndex()];
    }
    loadScales(steps, product, group, blockWeight + warpWeight, slice / Format::kStepOctets);
  };
  awaitCopies<kStages - 2>();
  loadStep(0);

  Sums totals = {};
  for (int segment = 0; segment < count; segment += kSegmentOctets) {
    Sums sums = {};
#pragma unroll 1
    for (unsigned first = segment; first < min(count, segment + kSegmentOctets); first += Format::kStepOctets) {
#pragma unroll
      for (int octet = 0; octet < Format::kStepOctets; octet++) {
        const unsigned slice = first + octet;
        const Octet* activations = feeder.stages[slice % kStages].activations + warpRow * kQuad + laneIndex();
        multiplyOctet<Format, true>(sums, steps, octet, [&](int part, int rowTile) {
          const Octet loaded = activations[part * kPartOctets + rowTile * kLanes];
          // The barrier comes before a slice's last MMAs, so that they hide the latency of the loads after it.
          if (part == kParts - 1 && rowTile == kRowTiles - 1) {
            awaitCopies<kStages - 3>();
            if (octet == Format::kStepOctets - 1) loadStep(slice + 1);
            feeder.request(slice + kStages - 1);
          }
          return loaded;
        });
      }
    }
#pragma unroll
    for (int i = 0; i < kWeightTiles * kRowTiles * 4; i++) {
      const int m = i / (kRowTiles * 4), n = i / 4 % kRowTiles;
      totals[m][n][i % 4] += sums[m][n][i % 4];
    }
  }
  storeSums(product, group, totals, blockWeight + warpWeight, warpRow);
  awaitCopies<0>();
}

template <typename Product>
void multiply(Workspace workspace, const Product& product) {
  const int64_t sliceCount = int64_t{product.groups} * slicesOf<typename Product::Format>(product.depth);
  Octet* slices = workspace.take<Octet>(sliceCount * kSliceOctets);
  workspace.launch(split<Product>, {sliceCount, kPartOctets}, product, slices);
  const int64_t blocks = int64_t{product.groups} * divideUp(product.weightRows, kBlockWeights);
  workspace.launch(kernel<Product>, {blocks, kThreads, kStages * sizeof(Stage)}, product, slices);
}

}  // namespace deltafin::cuda::many
