// Launch geometry and arguments of every operation but the weight products and attention.
// Whatever decides the order of a sum is chosen from the columns, never from the number of rows.
#include "metal/metal-backend.h"

namespace deltafin::metal {
namespace {

static_assert(uint32_t(Elementwise::add) == kAdd && uint32_t(Elementwise::multiply) == kMultiply &&
              uint32_t(Elementwise::sigmoidGate) == kSigmoidGate && uint32_t(Elementwise::siluGate) == kSiluGate &&
              uint32_t(Elementwise::situ) == kSitu && uint32_t(Elementwise::geluTanh) == kGeluTanh &&
              uint32_t(Elementwise::geluErf) == kGeluErf);

constexpr uint32_t kMaxSimds = kPlainThreads / kSimdWidth;
constexpr int64_t kNormColsPerSimd = 256;
// A scan's threadgroup walks all of its launch's rows, so only fewer rows make it shorter.
constexpr int64_t kRowsPerScan = 1024;

Geometry pointwiseOver(const Tensor& out, Work perThread) {
  return pointwise(out.rows, out.heads, out.cols, perThread);
}

// Metal takes threadgroup memory in multiples of 16 bytes.
size_t sharedWords(int64_t count) { return size_t(groupsOf(count, 4)) * 16; }

uint32_t normThreads(int64_t cols) { return std::min(kMaxSimds, groupsOf(cols, kNormColsPerSimd)) * kSimdWidth; }

NormArguments normArguments(const Tensor& out, const Tensor& x, float epsilon) {
  return {stridesOf(out), stridesOf(x), narrow(x.heads), narrow(x.cols), epsilon};
}

}  // namespace

void MetalBackend::fill(const Tensor& out, float value) {
  queue_->launch(Kernel::fillTensor, pointwiseOver(out, {}), FillArguments{stridesOf(out), narrow(out.cols), value},
                 {out});
}

void MetalBackend::copy(const Tensor& out, const Tensor& x) { copyEach({{out, x}}); }

void MetalBackend::copyEach(const std::vector<Copy>& copies) {
  for (size_t index = 0; index < copies.size(); ++index) {
    const auto& [out, x] = copies[index];
    const CopyArguments arguments{stridesOf(out), stridesOf(x), narrow(out.cols)};
    queue_->launch(Kernel::copyTensor, pointwiseOver(out, loads(4)), arguments, {out, x}, orderOf(index));
  }
}

void MetalBackend::elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) {
  const ElementwiseArguments arguments{stridesOf(out), stridesOf(a), stridesOf(b), narrow(out.cols),
                                       uint32_t(kind), caps.gate,    caps.up};
  queue_->launch(Kernel::elementwise, pointwiseOver(out, loads(8)), arguments, {out, a, b});
}

void MetalBackend::rotate(const Tensor& x, const Tensor& turns, bool adjacent) {
  const RotateArguments arguments{stridesOf(x), stridesOf(turns), narrow(x.cols / 2), adjacent};
  queue_->launch(Kernel::rotatePairs, pointwise(x.rows, x.heads, arguments.pairs, loads(16)), arguments, {x, turns});
}

void MetalBackend::combine(const Tensor& out, const Tensor& outputs, const Tensor& shares) {
  const CombineArguments arguments{stridesOf(out), stridesOf(outputs), stridesOf(shares), narrow(out.cols),
                                   narrow(outputs.heads)};
  queue_->launch(Kernel::combineOutputs, pointwiseOver(out, Work{2, 8} * outputs.heads), arguments,
                 {out, outputs, shares});
}

void MetalBackend::rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) {
  const Geometry geometry{
      1, narrow(x.heads), narrow(x.rows), normThreads(x.cols), Work{2, 12} * x.cols, sharedWords(kMaxSimds)};
  queue_->launch(Kernel::rmsNorm, geometry, normArguments(out, x, epsilon), {out, x, weight});
}

void MetalBackend::layerNorm(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias,
                             float epsilon) {
  const Geometry geometry{1, narrow(x.heads), narrow(x.rows), kSimdWidth, Work{2, 20} * x.cols};
  queue_->launch(Kernel::layerNorm, geometry, normArguments(out, x, epsilon), {out, x, weight, bias});
}

void MetalBackend::depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) {
  const Work work = Work{6, 16} * (sources.heads * sources.cols);
  const Geometry geometry{1, 1, narrow(out.rows), normThreads(out.cols), work, sharedWords(2 * sources.heads)};
  queue_->launch(Kernel::depthMix, geometry, normArguments(out, sources, epsilon), {out, sources, query});
}

void MetalBackend::shortConvRuns(const Tensor& out, const Tensor& x, const Tensor& taps,
                                 const std::vector<StateRun>& runs) {
  for (size_t index = 0; index < runs.size(); ++index) {
    const StateRun& run = runs[index];
    const ConvArguments arguments{stridesOf(out),   stridesOf(x),   stridesOf(taps),   stridesOf(run.state),
                                  narrow(run.rows), narrow(x.cols), narrow(taps.cols), run.readOnly};
    const Work perThread = Work{2.0 * taps.cols, 4} * run.rows + loads(8 * taps.cols);
    queue_->launch(Kernel::shortConv, pointwise(1, 1, x.cols, perThread), arguments,
                   {rowOf(out, run.row), rowOf(x, run.row), taps, run.state}, orderOf(index));
  }
}

void MetalBackend::deltaScanRuns(const DeltaScan& scan, const std::vector<StateRun>& runs) {
  for (size_t index = 0; index < runs.size(); ++index) {
    const StateRun& run = runs[index];
    if (run.readOnly && run.rows > kRowsPerScan) {
      // The state must pass from one launch to the next somewhere.
      const int64_t heads = scan.out.heads, size = scan.out.cols;
      const Tensor carried = contiguous(scratch(heads * size * size * sizeof(float)), heads, size, size);
      copy(carried, run.state);
      scanRun(scan.over(run), carried, false, Order::afterEarlier);
    } else {
      scanRun(scan.over(run), run.state, run.readOnly, orderOf(index));
    }
  }
}

void MetalBackend::scanRun(const DeltaScan& scan, const Tensor& state, bool readOnly, Order order) {
  const auto& [out, q, k, v, forget, beta, bias, rate, lowerBound] = scan;
  // For each row a lane does 56 multiply-adds, and loads its channels of q, k and forget, four values and beta.
  const Work perLaneAndRow{2 * 56, (3.0 * out.cols / kSimdWidth + 5) * sizeof(float)};
  const Work perLane = loads((5.0 * out.cols / kSimdWidth + 1) * sizeof(float));
  for (int64_t first = 0; first < out.rows; first += kRowsPerScan) {
    const int64_t rows = std::min(kRowsPerScan, out.rows - first);
    const ScanArguments arguments{stridesOf(out),    stridesOf(q),     stridesOf(k),    stridesOf(v),
                                  stridesOf(forget), stridesOf(beta),  stridesOf(bias), stridesOf(rate),
                                  narrow(rows),      narrow(out.cols), readOnly,        lowerBound};
    // A threadgroup covers 32 value columns, which divides every head size.
    const Geometry geometry{groupsOf(out.cols, kMaxSimds * kValuesPerScanSimd), narrow(out.heads), 1, kPlainThreads,
                            (perLaneAndRow * rows + perLane) * kPlainThreads};
    queue_->launch(Kernel::deltaScan, geometry, arguments,
                   {rowOf(out, first), rowOf(q, first), rowOf(k, first), rowOf(v, first), rowOf(forget, first),
                    rowOf(beta, first), bias, rate, state},
                   first == 0 ? order : Order::afterEarlier);
  }
}

void MetalBackend::route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias,
                         float scaling) {
  const RouteArguments arguments{stridesOf(ids),      stridesOf(shares), stridesOf(logits),
                                 narrow(logits.cols), narrow(ids.cols),  scaling};
  const Work work = loads(8 * logits.cols + 4 * (kSimdWidth + 1) * ids.cols);
  const Geometry geometry{1, 1, narrow(logits.rows), kSimdWidth, work, sharedWords(logits.cols)};
  queue_->launch(Kernel::routeRows, geometry, arguments, {ids, shares, logits, bias});
}

void MetalBackend::argmax(const Tensor& out, const Tensor& x) {
  const ArgmaxArguments arguments{stridesOf(out), stridesOf(x), narrow(x.cols), narrow(out.cols)};
  const Work work = loads(4 * (x.cols + kSimdWidth) * (out.cols - 1));
  queue_->launch(Kernel::argmaxRows, {1, 1, narrow(x.rows), kSimdWidth, work}, arguments, {out, x});
}

}  // namespace deltafin::metal
