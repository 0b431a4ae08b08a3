// Launch geometry and arguments of sparse attention: choosing each row's keys, and attending to those.
#include "metal/metal-backend.h"

namespace deltafin::metal {

void MetalBackend::selectKeys(const Tensor& ids, const Tensor& q, const Tensor& weights, const Tensor& keys) {
  // The scores wait in scratch memory to be ranked, so the rows go in batches that fit there.
  const int64_t bytesPerRow = keys.rows * sizeof(uint32_t);
  const int64_t rowsAtOnce = std::clamp<int64_t>(kScratchBytes / bytesPerRow, 1, q.rows);
  const Address ranks = scratch(rowsAtOnce * bytesPerRow);
  const Work perColumn{2.0 * kKeysPerScorer * kHeadsPerScorer, 4.0 * (kKeysPerScorer + kHeadsPerScorer)};
  const Work perScorer = perColumn * (groupsOf(q.heads, kHeadsPerScorer) * (q.cols + 1));

  for (int64_t first = 0; first < q.rows; first += rowsAtOnce) {
    const int64_t rows = std::min(rowsAtOnce, q.rows - first);
    const int64_t lastVisible = keys.rows - q.rows + first + rows;
    const SelectArguments arguments{stridesOf(ids),   stridesOf(q),      stridesOf(weights),
                                    stridesOf(keys),  narrow(q.heads),   narrow(q.cols),
                                    narrow(ids.cols), narrow(keys.rows), narrow(lastVisible - rows + 1)};
    queue_->launch(Kernel::scoreKeys, pointwise(rows, 1, groupsOf(lastVisible, kKeysPerScorer), perScorer), arguments,
                   {ranks, rowOf(q, first), rowOf(weights, first), keys});
    // A row's ranks are read once for each of their 32 bits, and twice more.
    const uint32_t threads = std::min(kPlainThreads, groupsOf(lastVisible, 8 * kSimdWidth) * kSimdWidth);
    const Geometry geometry{1, 1, narrow(rows), threads, loads(34.0 * 4 * lastVisible), 2 * threads * sizeof(uint32_t)};
    queue_->launch(Kernel::keepBestKeys, geometry, arguments, {rowOf(ids, first), ranks});
  }
}

// Each row's keys are copied together, and ordinary attention runs on the copy. The copy serves all of the row's heads.
void MetalBackend::attendSelected(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values,
                                  const Tensor& ids, float scale) {
  const bool sharesColumns = valuesLieInKeys(keys, values);
  const int64_t cols = keys.cols + (sharesColumns ? 0 : values.cols);
  const size_t bytes = ids.cols * cols * sizeof(float);
  if (!gathered_ || gathered_->bytes < bytes) gathered_ = allocate(bytes);
  Tensor chosenKeys = contiguous({gathered_.get(), 0}, ids.cols, 1, cols), chosenValues = chosenKeys;
  chosenKeys.cols = keys.cols;
  chosenValues.cols = values.cols;
  if (!sharesColumns) chosenValues.offset += keys.cols * sizeof(float);

  const auto oneRow = [](Tensor tensor, int64_t row) {
    tensor.offset = rowOf(tensor, row).offset;
    tensor.rows = 1;
    return tensor;
  };
  for (int64_t row = 0; row < q.rows; ++row) {
    const auto gather = [&](const Tensor& target, const Tensor& source) {
      const GatherArguments arguments{stridesOf(target), stridesOf(source), narrow(source.rows), narrow(source.cols)};
      queue_->launch(Kernel::gatherRows, pointwise(ids.cols, 1, source.cols, loads(8)), arguments,
                     {target, source, rowOf(ids, row)});
    };
    gather(chosenKeys, keys);
    if (!sharesColumns) gather(chosenValues, values);
    attend(oneRow(out, row), oneRow(q, row), chosenKeys, chosenValues, scale, false);
  }
}

}  // namespace deltafin::metal
