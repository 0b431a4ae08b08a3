// Products with BF16 and int8 weights, and the choice of tiling.
#include "cuda/dense-product.cuh"
#include "cuda/operations.cuh"
#include "cuda/product-many.cuh"

namespace deltafin::cuda {
namespace {

template <typename Format>
void multiply(const Workspace& workspace, View out, View x, const Tensor& weights, View scales, bool accumulate) {
  using Product = DenseProduct<Format>;
  Product product(out, x, scales, weights.as(), weights.rowStride, weights.headStride, accumulate);
  const int64_t manyGroups = workspace.scratchBytes / (many::scratchPerGroup<Format>(x.cols) * x.heads);
  if (suitsFewRows(out, 1) || manyGroups == 0) {
    multiplyFewRows<few::SegmentWalk<Product>>(workspace, product);
  } else {
    product.inRuns(many::kGroupRows, manyGroups, [&] { many::multiply(workspace, product); });
  }
}

}  // namespace

void matmul(const Workspace& workspace, View out, View x, const Tensor& weights, const Tensor* scales,
            bool accumulate) {
  if (weights.type == ElementType::i8) {
    multiply<Int8>(workspace, out, x, weights, View(*scales), accumulate);
  } else {
    multiply<Bf16>(workspace, out, x, weights, View(), accumulate);
  }
}

}  // namespace deltafin::cuda
