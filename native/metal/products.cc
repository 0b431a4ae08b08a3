// Launch geometry and arguments of the products with the spine's matrices: BF16, packed BF16 and int8.
#include "metal/tiling.h"
#include "packing/weight-format.h"

namespace deltafin::metal {
namespace {

constexpr WeightFormat kBf16{Kernel::bf16Rows1, Kernel::bf16Rows4, Kernel::bf16Rows8, Kernel::bf16Tiled, 2};
constexpr WeightFormat kInt8{Kernel::int8Rows1, Kernel::int8Rows4, Kernel::int8Rows8, Kernel::int8Tiled, 1};

// Above this many rows, decoding each packed weight once into scratch memory costs less than decoding it again for
// every tile of 16 rows.
constexpr int64_t kMaxRowsDecodedInPlace = 64;

static_assert(4 * kPackedHeaderWords == sizeof(packing::WeightsHeader) &&
              4 * kPackedGroupWords == packing::kGroupBytes && kPackedGroupValues == packing::kGroupValues &&
              kPatchIndexBits == packing::kPatchNumberBits && kLeastBaseExponent == packing::kLowestBase &&
              4 * kFirstCodesWord == packing::kFirstCodesAt && 4 * kLastCodesWord == packing::kLastCodesAt);

PackedSizes packedSizesOf(const Tensor& weights) {
  if (!weights.isPacked()) return {};
  const packing::PackedLayout layout(weights.packing.values);
  const size_t patches = (weights.packing.bytes - layout.patches) / 2;
  return {narrow(layout.groupCount), narrow(std::min<size_t>(patches, packing::kMaxPatches))};
}

WeightFormat formatOf(const Tensor& weights) {
  if (!weights.isPacked()) return weights.type == ElementType::i8 ? kInt8 : kBf16;
  // For eight values a thread loads four words of each of three planes, two index words and its group's patches.
  const PackedSizes sizes = packedSizesOf(weights);
  const double loadedBytes = 3 * 16 + 2 * 4 + 2.0 * (sizes.patches / sizes.groups + 1);
  return {Kernel::packedRows1, Kernel::packedRows4, Kernel::packedRows8, Kernel::packedTiled, loadedBytes / 8};
}

// A packed tensor's own offset counts bytes of the unpacked matrix, so its kernels bind the packed bytes as a whole.
Address storageOf(const Tensor& weights) {
  return {weights.buffer, weights.isPacked() ? weights.packing.offset : weights.offset};
}

MatmulArguments argumentsOf(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
                            bool accumulate) {
  return {stridesOf(out),     stridesOf(x),           stridesOf(weights), scales ? stridesOf(*scales) : Strides{},
          weights.offset / 2, packedSizesOf(weights), narrow(x.rows),     narrow(weights.rows),
          narrow(x.cols),     scales != nullptr,      accumulate};
}

}  // namespace

void MetalBackend::matmul(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
                          bool accumulate) {
  if (weights.isPacked() && kernels_ == KernelSet::tuned && x.rows > kMaxRowsDecodedInPlace) {
    return multiplyByPanels(out, x, weights, accumulate);
  }
  const Tiling tiling = tilingOf(formatOf(weights), kernels_, {x.rows, weights.rows, x.cols, x.heads});
  // Every buffer of a kernel must be bound, even one that it does not read.
  queue_->launch(tiling.kernel, tiling.geometry, argumentsOf(out, x, weights, scales, accumulate),
                 {out, x, storageOf(weights), scales ? *scales : x});
}

// A panel is as many of the matrix's outputs as fit in scratch memory as BF16.
void MetalBackend::multiplyByPanels(const Tensor& out, const Tensor& x, const Tensor& packed, bool accumulate) {
  const int64_t valuesPerOutput = packed.heads * packed.cols;
  const int64_t tiles = std::max<int64_t>(1, kScratchBytes / (2 * valuesPerOutput * kOutputsPerTile));
  const int64_t outputsAtOnce = std::min(packed.rows, tiles * kOutputsPerTile);
  const Work perThread{0, 8 * formatOf(packed).loadedBytesPerWeight};

  Tensor panel = contiguous(scratch(2 * outputsAtOnce * valuesPerOutput), outputsAtOnce, packed.heads, packed.cols);
  panel.type = ElementType::bf16;
  for (int64_t first = 0; first < packed.rows; first += outputsAtOnce) {
    panel.rows = std::min(outputsAtOnce, packed.rows - first);
    Tensor part = packed, results = out;
    part.offset += 2 * first * packed.rowStride;
    results.offset += first * sizeof(float);
    queue_->launch(Kernel::unpackPanel, pointwise(panel.rows, panel.heads, panel.cols / 8, perThread),
                   argumentsOf(panel, x, part, nullptr, false), {panel, storageOf(packed)});
    matmul(results, x, panel, nullptr, accumulate);
  }
}

}  // namespace deltafin::metal
