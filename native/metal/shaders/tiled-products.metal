// The tuned weight products, for more than 8 rows. A threadgroup stages 256 columns of 16 rows in threadgroup memory,
// and each of its SIMD groups multiplies them by four rows of weights. So an input is loaded once for up to 48 outputs,
// and a weight once for 16 rows. Each lane adds the same columns in the same order as in the plain products.
#ifndef PLAIN_KERNELS_ONLY

// Where a lane's first four columns of a staged row lie. Its other four follow kSimdWidth later, so that the lanes
// read consecutive addresses.
inline uint stagedAt(uint row, uint lane) { return 2 * kSimdWidth * row + lane; }

template <typename WeightRow, typename Product>
inline void multiplyTiled(Product product, threadgroup float4* staged, uint rowTile, uint firstOutput, uint simdIndex,
                          uint simdCount, uint lane) {
  const uint firstRow = rowTile * kTiledRows;
  // A SIMD group past the last output still stages inputs, and must reach every barrier.
  const bool hasOutputs = firstOutput < product.args->outputs;
  WeightRow weights[kOutputsPerSimd];
  UNROLLED for (uint o = 0; o < kOutputsPerSimd; ++o) {
    weights[o] = weightRowOf(product, within(firstOutput + o, product.args->outputs));
  }
  float4 sums[kTiledRows];
  UNROLLED for (uint r = 0; r < kTiledRows; ++r) sums[r] = float4(0.0f);

  for (uint firstCol = 0; firstCol < product.args->cols; firstCol += kColsPerStep) {
    const uint col = firstCol + 8 * lane;
    const bool hasColumns = col < product.args->cols;
    if (firstCol > 0) threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint r = simdIndex; hasColumns && r < kTiledRows; r += simdCount) {
      const Eight x = eightAt(inputRowOf(product, within(firstRow + r, product.args->rows)), col);
      staged[stagedAt(r, lane)] = x.low;
      staged[stagedAt(r, lane) + kSimdWidth] = x.high;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    if (hasOutputs && hasColumns) {
      Eight decoded[kOutputsPerSimd];
      UNROLLED for (uint o = 0; o < kOutputsPerSimd; ++o) decoded[o] = eightAt(weights[o], col);
      UNROLLED for (uint r = 0; r < kTiledRows; ++r) {
        const Eight x = Eight{staged[stagedAt(r, lane)], staged[stagedAt(r, lane) + kSimdWidth]};
        sums[r] = addColumns(sums[r], decoded, x);
      }
    }
  }
  if (hasOutputs) storeTile<kTiledRows>(product, sums, firstRow, firstOutput, lane);
}

#define TILED_MATMUL_KERNEL(name, WeightRow)                                                                \
  kernel void name(MATMUL_BUFFERS, threadgroup float4* staged [[threadgroup(0)]], PLACE) {                  \
    multiplyTiled<WeightRow>(MATMUL(WeightRow), staged, GROUP_X, FIRST_OUTPUT, simdIndex, simdCount, lane); \
  }

TILED_MATMUL_KERNEL(bf16Tiled, Bf16Row)
TILED_MATMUL_KERNEL(packedTiled, PackedRow)
TILED_MATMUL_KERNEL(int8Tiled, Int8Row)

kernel void mxfp4Tiled(EXPERT_BUFFERS, threadgroup float4* staged [[threadgroup(0)]], PLACE) {
  multiplyTiled<Mxfp4Row>(EXPERT_PRODUCT, staged, GROUP_X, FIRST_OUTPUT, simdIndex, simdCount, lane);
}

// Writes packed weights out as contiguous BF16, with one thread for each (eight columns, head, output). The arguments'
// `out` strides describe `panel`.
kernel void unpackPanel(constant MatmulArguments& args [[buffer(0)]], device uint* panel [[buffer(1)]],
                        const device uint* words [[buffer(2)]], PLACE) {
  const uint col = 8 * THREAD_IN_GRID;
  if (col >= args.cols) return;
  const uint4 pairs = pairsAt(packedRowOf(args, words, GROUP_Z, GROUP_Y), col);
  *(device packed_uint4*)(panel + (offsetOf(args.out, GROUP_Z, GROUP_Y) + col) / 2) = packed_uint4(pairs);
}

#endif
