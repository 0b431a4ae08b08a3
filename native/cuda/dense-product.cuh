// The operands of a product with one dense matrix for each head, as the tilings take them.
#pragma once

#include "cuda/product-few.cuh"

namespace deltafin::cuda {

template <typename WeightFormat>
struct DenseProduct {
  using Format = WeightFormat;
  static constexpr bool kPaired = false;

  View out, x, rowScales;
  const uint4* matrix;
  int64_t rowChunks, headChunks;
  bool accumulate;
  int weightRows, depth;
  int64_t firstRow = 0, endRow = 0;
  int groupRows = 0, groupsPerHead = 0, groups = 0;

  // The strides are in elements.
  DenseProduct(View out, View x, View rowScales, const void* matrix, int64_t rowStride, int64_t headStride,
               bool accumulate)
      : out(out),
        x(x),
        rowScales(rowScales),
        matrix(static_cast<const uint4*>(matrix)),
        rowChunks(rowStride / kLaneColumns<Format>),
        headChunks(headStride / kLaneColumns<Format>),
        accumulate(accumulate),
        weightRows(out.cols),
        depth(x.cols) {}

  struct Group {
    const DenseProduct& product;
    int64_t firstRow;
    int head, rows;

    __device__ const float* input(int row) const { return product.x.at(firstRow + row, head); }
    __device__ const uint4* weights(int weightRow) const {
      return product.matrix + weightRow * product.rowChunks + head * product.headChunks;
    }
    __device__ void store(int row, int output, float sum) const {
      float* target = product.out.at(firstRow + row, head) + output;
      if constexpr (std::is_same_v<Format, Int8>) sum *= *product.rowScales.at(output, head);
      *target = product.accumulate ? *target + sum : sum;
    }
  };

  __device__ Group group(int index) const {
    const int64_t first = firstRow + int64_t{index % groupsPerHead} * groupRows;
    return {*this, first, index / groupsPerHead, static_cast<int>(min(int64_t{groupRows}, endRow - first))};
  }

  // Calls `multiply` on runs of at most `maxGroups` groups a head.
  template <typename Multiply>
  void inRuns(int rowsPerGroup, int64_t maxGroups, Multiply multiply) {
    groupRows = rowsPerGroup;
    for (firstRow = 0; firstRow < x.rows; firstRow = endRow) {
      endRow = std::min(x.rows, firstRow + maxGroups * groupRows);
      groupsPerHead = static_cast<int>(divideUp(endRow - firstRow, groupRows));
      groups = groupsPerHead * x.heads;
      multiply();
    }
  }
};

// Whether the tiling of few rows is the faster, given the most groups of 8 rows for which it always is.
inline bool suitsFewRows(View out, int64_t alwaysGroups) {
  // Below this many weight rows, counted once for each group, the large tiles leave most of the GPU idle.
  constexpr int64_t kFewWeightRows = 16384;
  const int64_t groups = divideUp(out.rows, few::kGroupRows);
  return groups <= alwaysGroups || groups * out.heads * out.cols <= kFewWeightRows;
}

template <typename Walk, typename Product>
void multiplyFewRows(const Workspace& workspace, Product product) {
  const int rows = static_cast<int>(std::min<int64_t>(product.x.rows, few::kGroupRows));
  product.inRuns(rows, INT_MAX / product.x.heads, [&] { few::multiply<Product, Walk>(workspace, product, rows); });
}

}  // namespace deltafin::cuda
