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

// All but what depends on the rows.
AttendArguments argumentsOf(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
                            bool causal) {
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
  return arguments;
}

// Some rows of one sequence. Their segments' partial results wait for the join at `scratchAt` in scratch memory.
struct Part {
  AttendArguments arguments;
  Address out, q, keys, values;
  int64_t rows, lastVisible, scratchAt;
};

void launchParts(Queue& queue, bool tiled, const std::vector<Part>& parts, Address scratch) {
  for (size_t index = 0; index < parts.size(); ++index) {
    const Part& part = parts[index];
    queue.launch(tiled ? Kernel::attendTiled : Kernel::attendSegments,
                 segmentGeometry(part.arguments, tiled, part.lastVisible), part.arguments,
                 {advanced(scratch, part.scratchAt), part.q, part.keys, part.values}, orderOf(index));
  }
  for (size_t index = 0; index < parts.size(); ++index) {
    const Part& part = parts[index];
    const AttendArguments& arguments = part.arguments;
    queue.launch(Kernel::joinSegments,
                 pointwise(part.rows, arguments.heads, arguments.valueCols, Work{4, 16} * arguments.segments),
                 arguments, {part.out, advanced(scratch, part.scratchAt)}, orderOf(index));
  }
}

}  // namespace

void MetalBackend::attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
                          bool causal) {
  attendEach({{out, q, keys, values}}, scale, causal);
}

void MetalBackend::attendRuns(const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs, float scale) {
  std::vector<Attention> attentions;
  for (const KeyRun& run : runs) attentions.push_back({run.rowsOf(out), run.rowsOf(q), run.keys, run.valuesFor(out)});
  attendEach(attentions, scale, true);
}

// The rows go in batches whose partial results fit in scratch memory.
void MetalBackend::attendEach(const std::vector<Attention>& attentions, float scale, bool causal) {
  std::vector<Part> batch;
  int64_t batchBytes = 0;
  const auto launchBatch = [&] {
    if (!batch.empty()) launchParts(*queue_, kernels_ == KernelSet::tuned, batch, scratch(batchBytes));
    batch.clear();
    batchBytes = 0;
  };
  for (const auto& [out, q, keys, values] : attentions) {
    AttendArguments arguments = argumentsOf(out, q, keys, values, scale, causal);
    const int64_t bytesPerRow =
        q.heads * groupsOf(keys.rows, kKeysPerSegment) * (values.cols + kSegmentTrailer) * sizeof(float);
    const int64_t rowsAtOnce = std::clamp<int64_t>(kScratchBytes / bytesPerRow, 1, q.rows);
    for (int64_t first = 0; first < q.rows; first += rowsAtOnce) {
      const int64_t rows = std::min(rowsAtOnce, q.rows - first);
      const int64_t lastVisible = causal ? keys.rows - q.rows + first + rows : keys.rows;
      arguments.queries = narrow(rows * arguments.headsPerGroup);
      arguments.segments = groupsOf(lastVisible, kKeysPerSegment);
      arguments.firstVisible = narrow(causal ? lastVisible - rows + 1 : keys.rows);
      if (batchBytes + rows * bytesPerRow > kScratchBytes) launchBatch();
      batch.push_back({arguments, rowOf(out, first), rowOf(q, first), keys, values, rows, lastVisible, batchBytes});
      batchBytes += rows * bytesPerRow;
    }
  }
  launchBatch();
}

}  // namespace deltafin::metal
