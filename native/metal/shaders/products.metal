// The plain weight products, and the order of summation that every product keeps: lane l takes columns 8l to 8l + 7
// of each 256, and then the lanes are added. A SIMD group computes 4 outputs for 1, 4 or 8 rows, and decodes each
// weight once for all of those rows. The grid is (row tiles, output tiles, heads), so that neighbouring threadgroups
// read the same weights.

#define FIRST_OUTPUT ((GROUP_Y * simdCount + simdIndex) * kOutputsPerSimd)

// Adds eight columns to one row's sums for the SIMD group's four outputs.
inline float4 addColumns(float4 sums, thread const Eight* weights, Eight x) {
  UNROLLED for (uint o = 0; o < kOutputsPerSimd; ++o) {
    sums[o] = addProducts(addProducts(sums[o], weights[o].low, x.low), weights[o].high, x.high);
  }
  return sums;
}

// Adds up the lanes' sums. Lane r then stores row r.
template <uint Rows, typename Product>
inline void storeTile(Product product, thread const float4* sums, uint firstRow, uint firstOutput, uint lane) {
  float4 mine = float4(0.0f);
  UNROLLED for (uint r = 0; r < Rows; ++r) {
    const float4 total = simd_sum(sums[r]);
    if (lane == r) mine = total;
  }
  if (lane >= Rows || firstRow + lane >= product.args->rows) return;
  UNROLLED for (uint o = 0; o < kOutputsPerSimd; ++o) {
    if (firstOutput + o < product.args->outputs) storeResult(product, firstRow + lane, firstOutput + o, mine[o]);
  }
}

template <uint Rows, typename WeightRow, typename Product>
inline void multiplyPlain(Product product, uint rowTile, uint firstOutput, uint lane) {
  if (firstOutput >= product.args->outputs) return;
  WeightRow weights[kOutputsPerSimd];
  UNROLLED for (uint o = 0; o < kOutputsPerSimd; ++o) {
    weights[o] = weightRowOf(product, within(firstOutput + o, product.args->outputs));
  }
  InputRow inputs[Rows];
  float4 sums[Rows];
  UNROLLED for (uint r = 0; r < Rows; ++r) {
    inputs[r] = inputRowOf(product, within(rowTile * Rows + r, product.args->rows));
    sums[r] = float4(0.0f);
  }
  for (uint col = 8 * lane; col < product.args->cols; col += kColsPerStep) {
    Eight decoded[kOutputsPerSimd];
    UNROLLED for (uint o = 0; o < kOutputsPerSimd; ++o) decoded[o] = eightAt(weights[o], col);
    UNROLLED for (uint r = 0; r < Rows; ++r) sums[r] = addColumns(sums[r], decoded, eightAt(inputs[r], col));
  }
  storeTile<Rows>(product, sums, rowTile * Rows, firstOutput, lane);
}

#define MATMUL_KERNEL(name, Rows, WeightRow)                                        \
  kernel void name(MATMUL_BUFFERS, PLACE) {                                         \
    multiplyPlain<Rows, WeightRow>(MATMUL(WeightRow), GROUP_X, FIRST_OUTPUT, lane); \
  }

#define EXPERT_KERNEL(name, Rows)                                               \
  kernel void name(EXPERT_BUFFERS, PLACE) {                                     \
    multiplyPlain<Rows, Mxfp4Row>(EXPERT_PRODUCT, GROUP_X, FIRST_OUTPUT, lane); \
  }

MATMUL_KERNEL(bf16Rows1, 1, Bf16Row)
MATMUL_KERNEL(bf16Rows4, 4, Bf16Row)
MATMUL_KERNEL(bf16Rows8, 8, Bf16Row)
MATMUL_KERNEL(packedRows1, 1, PackedRow)
MATMUL_KERNEL(packedRows4, 4, PackedRow)
MATMUL_KERNEL(packedRows8, 8, PackedRow)
MATMUL_KERNEL(int8Rows1, 1, Int8Row)
MATMUL_KERNEL(int8Rows4, 4, Int8Row)
MATMUL_KERNEL(int8Rows8, 8, Int8Row)
EXPERT_KERNEL(mxfp4Rows1, 1)
EXPERT_KERNEL(mxfp4Rows4, 4)
EXPERT_KERNEL(mxfp4Rows8, 8)
