// The first largest value of each row and, if asked, the sum under its softmax, with one block a row.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"

namespace deltafin::cuda {
namespace {

constexpr int kThreads = kLanes * kLanes;

struct Peak {
  float value;
  int col;
};

__device__ Peak peakOfWarp(Peak own) {
  const float value = warpMax(own.value);
  return {value, __reduce_min_sync(kAllLanes, own.value == value ? own.col : INT_MAX)};
}

// Every thread gets the block's sum. A thread adds in double, or the one with the peak would lose its small terms.
__device__ float sumOfExponentials(const float* values, int cols, float peak) {
  __shared__ float sums[kLanes];
  double own = 0;
  for (int col = threadIdx.x; col < cols; col += kThreads) own += expf(values[col] - peak);
  const float ofWarp = warpSum(static_cast<float>(own));
  if (laneIndex() == 0) sums[warpIndex()] = ofWarp;
  __syncthreads();
  return warpSum(sums[laneIndex()]);
}

__global__ void __launch_bounds__(kThreads) findPeak(View out, View x) {
  __shared__ Peak peaks[kLanes];
  const float* values = x.at(blockIdx.x);
  Peak peak{-INFINITY, 0};
#pragma unroll 8
  for (int col = threadIdx.x; col < x.cols; col += kThreads) {
    const float value = values[col];
    if (value > peak.value) peak = {value, col};
  }
  peak = peakOfWarp(peak);
  if (laneIndex() == 0) peaks[warpIndex()] = peak;
  __syncthreads();
  const int best = peakOfWarp(peaks[laneIndex()]).col;
  const float total = out.cols > 2 ? sumOfExponentials(values, x.cols, values[best]) : 0;
  if (threadIdx.x != 0) return;
  if (out.cols > 2) out.at(blockIdx.x)[2] = total;
  out.at(blockIdx.x)[1] = values[best];
  out.at(blockIdx.x)[0] = static_cast<float>(best);
}

}  // namespace

void argmax(const Workspace& workspace, View out, View x) { workspace.launch(findPeak, {x.rows, kThreads}, out, x); }

}  // namespace deltafin::cuda
