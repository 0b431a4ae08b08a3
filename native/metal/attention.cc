// Launch geometry and arguments of attention.
#include "metal/metal-backend.h"

namespace deltafin::metal {
namespace {

constexpr int64_t kMaxKeysPerTile = 64;
// The kernels multiply whole chunks, however narrow the keys and values are.
constexpr double kFlopsPerKey = 2.0 * (kKeyChunks + kValueChunks) * kChunkCols;

int64_t stagedBytesPerKey(const AttendArguments& arguments) {
  return (arguments.keyCols + (arguments.valuesInKeys ? 0 : arguments.valueCols)) * sizeof(float);
}

Geometry segmentGeometry(const AttendArguments& arguments, bool tiled, int64_t visibleKeys) {
  const uint32_t simds = std::min((tiled ? kTunedThreads : kPlainThreads) / kSimdWidth, arguments.queries);
  const double keys = std::min<int64_t>(visibleKeys, kKeysPerSegment);
  const double queryBytes = arguments.keyCols * sizeof(float);
  const double bytesPerKey =
      tiled ? stagedBytesPerKey(arguments) : simds * (arguments.keyCols + arguments.valueCols) * sizeof(float);
  return {groupsOf(arguments.queries, simds),
          arguments.segments,
          arguments.heads / arguments.headsPerGroup,
          simds * kSimdWidth,
          {simds * keys * kFlopsPerKey, simds * queryBytes + keys * bytesPerKey},
          tiled ? size_t(arguments.keysPerTile * stagedBytesPerKey(arguments)) : 0};
}

}  // namespace

void MetalBackend::attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
                          bool causal) {
  const bool tiled = kernels_ == KernelSet::tuned;
  AttendArguments arguments{};
  arguments.out = stridesOf(out);
  arguments.q = stridesOf(q);
  arguments.keys = stridesOf(keys);
  arguments.values = stridesOf(values);
  arguments.heads = narrow(q.heads);
  arguments.headsPerGroup = narrow(q.heads / keys.heads);
  arguments.keyCols = narrow(keys.cols);
  arguments.valueCols = narrow(values.cols);
  arguments.causal = causal;
  arguments.scale = scale;
  arguments.valuesInKeys = valuesLieInKeys(keys, values);
  const int64_t keysThatFit = std::min<int64_t>(kMaxSharedBytes / stagedBytesPerKey(arguments), kMaxKeysPerTile);
  arguments.keysPerTile = narrow(keysThatFit / kKeysPerBlock * kKeysPerBlock);

  // Each segment's partial result waits in scratch memory for the join, so the rows go in batches that fit there.
  const int64_t bytesPerRow =
      q.heads * groupsOf(keys.rows, kKeysPerSegment) * (values.cols + kSegmentTrailer) * sizeof(float);
  const int64_t rowsAtOnce = std::clamp<int64_t>(kScratchBytes / bytesPerRow, 1, q.rows);
  const Address partials = scratch(rowsAtOnce * bytesPerRow);

  for (int64_t first = 0; first < q.rows; first += rowsAtOnce) {
    const int64_t rows = std::min(rowsAtOnce, q.rows - first);
    const int64_t lastVisible = causal ? keys.rows - q.rows + first + rows : keys.rows;
    arguments.queries = narrow(rows * arguments.headsPerGroup);
    arguments.segments = groupsOf(lastVisible, kKeysPerSegment);
    arguments.firstVisible = narrow(causal ? lastVisible - rows + 1 : keys.rows);
    queue_->launch(tiled ? Kernel::attendTiled : Kernel::attendSegments, segmentGeometry(arguments, tiled, lastVisible),
                   arguments, {partials, rowOf(q, first), keys, values});
    queue_->launch(Kernel::joinSegments, pointwise(rows, q.heads, values.cols, Work{4, 16} * arguments.segments),
                   arguments, {rowOf(out, first), partials});
  }
}

}  // namespace deltafin::metal
