// Launch geometry and arguments of every operation but the weight products.
// Whatever decides the order of a sum is chosen from the columns, never from the number of rows.
#include "metal/metal-backend.h"

namespace deltafin::metal {
namespace {

static_assert(uint32_t(Elementwise::add) == kAdd && uint32_t(Elementwise::multiply) == kMultiply &&
              uint32_t(Elementwise::sigmoidGate) == kSigmoidGate && uint32_t(Elementwise::siluGate) == kSiluGate &&
              uint32_t(Elementwise::situ) == kSitu);

constexpr uint32_t kMaxSimds = kMaxThreads / kSimdWidth;
constexpr int64_t kNormColsPerSimd = 256;
constexpr int64_t kAttendScratchBytes = 32 << 20;

Geometry pointwiseOver(const Tensor& out) { return pointwise(out.rows, out.heads, out.cols); }

// Metal takes threadgroup memory in multiples of 16 bytes.
size_t sharedWords(int64_t count) { return size_t(groupsOf(count, 4)) * 16; }

uint32_t normThreads(int64_t cols) { return std::min(kMaxSimds, groupsOf(cols, kNormColsPerSimd)) * kSimdWidth; }

NormArguments normArguments(const Tensor& out, const Tensor& x, float epsilon) {
  return {stridesOf(out), stridesOf(x), narrow(x.heads), narrow(x.cols), epsilon};
}

Address rowOf(const Tensor& tensor, int64_t row) { return advanced(tensor, row * tensor.rowStride * sizeof(float)); }

}  // namespace

void MetalBackend::fill(const Tensor& out, float value) {
  queue_->launch(Kernel::fillTensor, pointwiseOver(out), FillArguments{stridesOf(out), narrow(out.cols), value}, {out});
}

void MetalBackend::copy(const Tensor& out, const Tensor& x) {
  const CopyArguments arguments{stridesOf(out), stridesOf(x), narrow(out.cols)};
  queue_->launch(Kernel::copyTensor, pointwiseOver(out), arguments, {out, x});
}

void MetalBackend::elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) {
  const ElementwiseArguments arguments{stridesOf(out), stridesOf(a), stridesOf(b), narrow(out.cols),
                                       uint32_t(kind), caps.gate,    caps.up};
  queue_->launch(Kernel::elementwise, pointwiseOver(out), arguments, {out, a, b});
}

void MetalBackend::rotate(const Tensor& x, const Tensor& turns, bool adjacent) {
  const RotateArguments arguments{stridesOf(x), stridesOf(turns), narrow(x.cols / 2), adjacent};
  queue_->launch(Kernel::rotatePairs, pointwise(x.rows, x.heads, arguments.pairs), arguments, {x, turns});
}

void MetalBackend::combine(const Tensor& out, const Tensor& outputs, const Tensor& shares) {
  const CombineArguments arguments{stridesOf(out), stridesOf(outputs), stridesOf(shares), narrow(out.cols),
                                   narrow(outputs.heads)};
  queue_->launch(Kernel::combineOutputs, pointwiseOver(out), arguments, {out, outputs, shares});
}

void MetalBackend::rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) {
  const Geometry geometry{1, narrow(x.heads), narrow(x.rows), normThreads(x.cols), sharedWords(kMaxSimds)};
  queue_->launch(Kernel::rmsNorm, geometry, normArguments(out, x, epsilon), {out, x, weight});
}

void MetalBackend::depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) {
  const Geometry geometry{1, 1, narrow(out.rows), normThreads(out.cols), sharedWords(2 * sources.heads)};
  queue_->launch(Kernel::depthMix, geometry, normArguments(out, sources, epsilon), {out, sources, query});
}

void MetalBackend::shortConv(const Tensor& out, const Tensor& x, const Tensor& taps, const Tensor& history) {
  const ConvArguments arguments{stridesOf(out), stridesOf(x),   stridesOf(taps),  stridesOf(history),
                                narrow(x.rows), narrow(x.cols), narrow(taps.cols)};
  queue_->launch(Kernel::shortConv, pointwise(1, 1, x.cols), arguments, {out, x, taps, history});
}

void MetalBackend::deltaScan(const DeltaScan& scan) {
  const auto& [out, q, k, v, forget, beta, bias, rate, state, lowerBound] = scan;
  const ScanArguments arguments{stridesOf(out),    stridesOf(q),     stridesOf(k),    stridesOf(v),
                                stridesOf(forget), stridesOf(beta),  stridesOf(bias), stridesOf(rate),
                                narrow(out.rows),  narrow(out.cols), lowerBound};
  // A threadgroup covers 32 value columns, which divides every head size.
  const Geometry geometry{groupsOf(out.cols, kMaxSimds * kValuesPerScanSimd), narrow(out.heads), 1, kMaxThreads};
  queue_->launch(Kernel::deltaScan, geometry, arguments, {out, q, k, v, forget, beta, bias, rate, state});
}

void MetalBackend::attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
                          bool causal) {
  const uint32_t segments = groupsOf(keys.rows, kKeysPerSegment);
  const int64_t bytesPerRow = q.heads * segments * (values.cols + kSegmentTrailer) * sizeof(float);
  const int64_t rowsAtOnce = std::clamp<int64_t>(kAttendScratchBytes / bytesPerRow, 1, q.rows);
  const Address partials = scratch(rowsAtOnce * bytesPerRow);
  const uint32_t simds = std::min(kMaxSimds, narrow(q.heads));

  for (int64_t first = 0; first < q.rows; first += rowsAtOnce) {
    const int64_t rows = std::min(rowsAtOnce, q.rows - first);
    const int64_t firstVisible = causal ? keys.rows - q.rows + first + 1 : keys.rows;
    const AttendArguments arguments{stridesOf(out),
                                    stridesOf(q),
                                    stridesOf(keys),
                                    stridesOf(values),
                                    narrow(q.heads),
                                    narrow(q.heads / keys.heads),
                                    narrow(keys.cols),
                                    narrow(values.cols),
                                    segments,
                                    narrow(firstVisible),
                                    causal,
                                    scale};
    const Geometry geometry{groupsOf(q.heads, simds), segments, narrow(rows), simds * kSimdWidth};
    queue_->launch(Kernel::attendSegments, geometry, arguments, {partials, rowOf(q, first), keys, values});
    queue_->launch(Kernel::joinSegments, pointwise(rows, q.heads, values.cols), arguments,
                   {rowOf(out, first), partials});
  }
}

void MetalBackend::route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias,
                         float scaling) {
  const RouteArguments arguments{stridesOf(ids),      stridesOf(shares), stridesOf(logits),
                                 narrow(logits.cols), narrow(ids.cols),  scaling};
  const Geometry geometry{1, 1, narrow(logits.rows), kSimdWidth, sharedWords(logits.cols)};
  queue_->launch(Kernel::routeRows, geometry, arguments, {ids, shares, logits, bias});
}

void MetalBackend::argmax(const Tensor& out, const Tensor& x) {
  const ArgmaxArguments arguments{stridesOf(out), stridesOf(x), narrow(x.cols)};
  queue_->launch(Kernel::argmaxRows, {1, 1, narrow(x.rows), kSimdWidth, 0}, arguments, {out, x});
}

}  // namespace deltafin::metal
