// Products with packed BF16 weights. A few rows decode them inside the product. Many rows, whose time goes into
// arithmetic, and matrices whose rows are not whole groups, have them unpacked into scratch for the BF16 product.
#include "cuda/dense-product.cuh"
#include "cuda/operations.cuh"
#include "cuda/packed-walk.cuh"

namespace deltafin::cuda {
namespace {

using packing::kGroupValues;
using packing::PackedWeights;

// Up to this many groups of 8 rows, decoding the weights for each group is faster than unpacking them once.
constexpr int64_t kFusedGroups = 2;

// A view of packed weights, in values.
struct PackedView {
  explicit PackedView(const Tensor& weights)
      : packed(weights.buffer->data + weights.packing.offset, weights.packing.bytes, weights.packing.values),
        first(static_cast<int64_t>(weights.offset / 2)),
        rowStride(weights.rows > 1 ? weights.rowStride : 0),
        headStride(weights.heads > 1 ? weights.headStride : 0) {}

  __device__ int64_t rowStart(int64_t head, int64_t row) const { return first + row * rowStride + head * headStride; }

  PackedWeights packed;
  int64_t first, rowStride, headStride;
};

struct PackedProduct : DenseProduct<Bf16>, PackedView {
  PackedProduct(View out, View x, const PackedView& weights, bool accumulate)
      : DenseProduct(out, x, View(), nullptr, 0, 0, accumulate), PackedView(weights) {}

  __device__ uint32_t firstPackedGroup(int head, int weightRow) const {
    return static_cast<uint32_t>(static_cast<uint64_t>(rowStart(head, weightRow)) / kGroupValues);
  }
};

constexpr int kUnpackThreads = 256;

// Writes [row][head][col], with one thread for each octet. There are fewer than 2³² of them, as they fit the scratch.
__global__ void __launch_bounds__(kUnpackThreads)
    unpack(packing::Quad* octets, uint32_t count, const __grid_constant__ PackedView weights, uint32_t heads,
           uint32_t rowOctets) {
  const uint32_t octet = blockIdx.x * kUnpackThreads + threadIdx.x, line = octet / rowOctets;
  if (octet >= count) return;
  const int64_t first = weights.rowStart(line % heads, line / heads) + (octet - line * rowOctets) * kOctet;
  octets[octet] = packing::decodeOctet(weights.packed, first);
}

void multiplyThroughScratch(Workspace workspace, View out, View x, PackedView weights, bool accumulate) {
  // The rest of the scratch is for the activations. Three quarters hold any of K3's attention matrices whole.
  const int64_t rowValues = int64_t{x.heads} * x.cols;
  const int fitting = static_cast<int>(std::max<int64_t>(1, workspace.scratchBytes / 4 * 3 / (2 * rowValues)));
  const int outputs = out.cols, partRows = divideUp(outputs, divideUp(outputs, fitting));
  Buffer scratch;
  scratch.data = workspace.take<std::byte>(2 * rowValues * partRows);
  Tensor part;
  part.buffer = &scratch;
  part.type = ElementType::bf16;
  part.rowStride = rowValues;
  part.headStride = x.cols;
  for (int done = 0; done < outputs; done += partRows) {
    out.cols = std::min(partRows, outputs - done);
    const auto count = static_cast<uint32_t>(out.cols * rowValues / kOctet);
    workspace.launch(unpack, {divideUp(count, kUnpackThreads), kUnpackThreads}, part.as<packing::Quad>(), count,
                     weights, static_cast<uint32_t>(x.heads), static_cast<uint32_t>(x.cols / kOctet));
    matmul(workspace, out, x, part, nullptr, accumulate);
    out.data += out.cols;
    weights.first += out.cols * weights.rowStride;
  }
}

}  // namespace

void packedMatmul(const Workspace& workspace, View out, View x, const Tensor& weights, bool accumulate) {
  const PackedView view(weights);
  const bool hasWholeGroups = (view.first | view.rowStride | view.headStride | x.cols) % kGroupValues == 0 &&
                              weights.packing.values / kGroupValues < INT_MAX;
  if (hasWholeGroups && suitsFewRows(out, kFusedGroups)) {
    multiplyFewRows<few::PackedWalk<PackedProduct>>(workspace, PackedProduct(out, x, view, accumulate));
  } else {
    multiplyThroughScratch(workspace, out, x, view, accumulate);
  }
}

}  // namespace deltafin::cuda
