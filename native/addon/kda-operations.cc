// Checks the arguments of KDA's convolution and recurrence.
#include <algorithm>

#include "addon/operations.h"

namespace deltafin::addon {
namespace {

// Each run has a state of this shape.
std::vector<StateRun> readStateRuns(Call& call, int64_t allRows, int64_t rows, int64_t heads, int64_t cols) {
  std::vector<std::pair<uintptr_t, size_t>> places;
  const auto runs = readRuns(call, allRows, [&](Run run, const Argument& entry) {
    const Tensor state = call.outputIn(entry, "state").shaped(rows, heads, cols).contiguous();
    const Argument readOnly = entry.field("readOnly");
    places.emplace_back(reinterpret_cast<uintptr_t>(state.buffer), state.offset);
    return StateRun{run, state, !readOnly.isUndefined() && readOnly.boolean()};
  });
  std::sort(places.begin(), places.end());
  const auto overlap = [&](const auto& a, const auto& b) {
    return a.first == b.first && b.second - a.second < rows * heads * cols * sizeof(float);
  };
  require(std::adjacent_find(places.begin(), places.end(), overlap) == places.end(), "two runs share a state");
  return runs;
}

std::array<NamedTensor, 3> readConvolution(Call& call) {
  const auto out = call.output("out"), x = call.input("x"), taps = call.input("taps");
  out.shaped(x.rows, 1, x.cols).requireApartFrom(x.shapedLike(out));
  taps.shaped(out.cols, 1, taps.cols);
  require(taps.cols >= 2 && taps.cols <= 8, "taps must have 2 to 8 columns");
  return {out, x, taps};
}

void shortConv(Call& call) {
  const auto [out, x, taps] = readConvolution(call);
  const Tensor history = call.output("history").shaped(taps.cols - 1, 1, out.cols);
  call.device.backend().shortConvRuns(out, x, taps, {{{0, out.rows}, history, false}});
}

void shortConvRuns(Call& call) {
  const auto [out, x, taps] = readConvolution(call);
  call.device.backend().shortConvRuns(out, x, taps, readStateRuns(call, out.rows, taps.cols - 1, 1, out.cols));
}

// All but the bound.
DeltaScan readScan(Call& call) {
  DeltaScan scan;
  const Tensor& out = scan.out = call.output("out");
  const int64_t size = out.cols;
  require(size == 32 || size == 64 || size == 128, "the head size must be 32, 64 or 128");
  scan.q = call.input("q").shapedLike(out);
  scan.k = call.input("k").shapedLike(out);
  scan.v = call.input("v").shapedLike(out);
  scan.forget = call.input("forget").shapedLike(out);
  scan.beta = call.input("beta").shaped(out.rows, out.heads, 1);
  scan.bias = call.input("bias").shaped(1, out.heads, size);
  scan.rate = call.input("rate").shaped(1, out.heads, 1);
  return scan;
}

void deltaScan(Call& call) {
  DeltaScan scan = readScan(call);
  const Tensor state = call.output("state").shaped(scan.out.heads, scan.out.cols, scan.out.cols).contiguous();
  scan.lowerBound = call.next("lowerBound").finite();
  call.device.backend().deltaScanRuns(scan, {{{0, scan.out.rows}, state, false}});
}

void deltaScanRuns(Call& call) {
  DeltaScan scan = readScan(call);
  const auto runs = readStateRuns(call, scan.out.rows, scan.out.heads, scan.out.cols, scan.out.cols);
  scan.lowerBound = call.next("lowerBound").finite();
  call.device.backend().deltaScanRuns(scan, runs);
}

}  // namespace

std::vector<Operation> kdaOperations() {
  return {
      {"shortConv", shortConv},
      {"shortConvRuns", shortConvRuns},
      {"deltaScan", deltaScan},
      {"deltaScanRuns", deltaScanRuns},
  };
}

}  // namespace deltafin::addon
