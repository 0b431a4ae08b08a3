// RMS and layer normalisation, and the depth mix.
// One block sums one vector, with a thread count that follows from its width.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"

namespace deltafin::cuda {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kHeld = 8;  // Elements that a thread loads at once.
constexpr int kMixThreads = 256;

int threadsFor(int cols) { return std::min(kMaxThreads, divideUp(cols, kHeld * kLanes) * kLanes); }

__device__ float blockSum(float value, float (&warpSums)[kLanes]) {
  value = warpSum(value);
  if (laneIndex() == 0) warpSums[warpIndex()] = value;
  __syncthreads();
  return warpSum(laneIndex() * kLanes < blockDim.x ? warpSums[laneIndex()] : 0.0f);
}

// Calls `visit(col, a[col], b[col])` for this thread's columns, with all loads of a run in flight together.
template <typename Visit>
__device__ void visitColumns(const float* a, const float* b, int cols, Visit visit) {
  for (int first = threadIdx.x; first < cols; first += kHeld * blockDim.x) {
    float left[kHeld], right[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
      const int col = first + i * blockDim.x;
      left[i] = col < cols ? a[col] : 0.0f;
      right[i] = col < cols ? b[col] : 0.0f;
    }
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
      const int col = first + i * blockDim.x;
      if (col < cols) visit(col, left[i], right[i]);
    }
  }
}

__global__ void __launch_bounds__(kMaxThreads) normalise(View out, View x, View weight, float epsilon) {
  __shared__ float warpSums[kLanes];
  const int row = blockIdx.x / x.heads, head = blockIdx.x % x.heads;
  const float* source = x.at(row, head);
  float* target = out.at(row, head);
  float squares = 0;
  visitColumns(source, source, x.cols, [&](int, float value, float) { squares = fmaf(value, value, squares); });
  const float factor = 1.0f / sqrtf(blockSum(squares, warpSums) / x.cols + epsilon);
  visitColumns(source, weight.data, x.cols,
               [&](int col, float value, float gain) { target[col] = gain * (value * factor); });
}

__global__ void __launch_bounds__(kMaxThreads)
    centreAndNormalise(View out, View x, View weight, View bias, float epsilon) {
  __shared__ float valueSums[kLanes], squareSums[kLanes];
  const int row = blockIdx.x / x.heads, head = blockIdx.x % x.heads;
  const float* source = x.at(row, head);
  float* target = out.at(row, head);
  float sum = 0, squares = 0;
  visitColumns(source, source, x.cols, [&](int, float value, float) { sum += value; });
  const float mean = blockSum(sum, valueSums) / x.cols;
  visitColumns(source, source, x.cols,
               [&](int, float value, float) { squares = fmaf(value - mean, value - mean, squares); });
  const float factor = 1.0f / sqrtf(blockSum(squares, squareSums) / x.cols + epsilon);
  visitColumns(source, weight.data, x.cols, [&](int col, float value, float gain) {
    target[col] = gain * ((value - mean) * factor) + bias.data[col];
  });
}

__global__ void __launch_bounds__(kMaxThreads) scoreSources(float* scores, View sources, View query, float epsilon) {
  __shared__ float squareSums[kLanes], dotSums[kLanes];
  float squares = 0, dot = 0;
  visitColumns(sources.at(blockIdx.x / sources.heads, blockIdx.x % sources.heads), query.data, sources.cols,
               [&](int, float value, float gain) {
                 squares = fmaf(value, value, squares);
                 dot = fmaf(value, gain, dot);
               });
  const float score = blockSum(dot, dotSums) / sqrtf(blockSum(squares, squareSums) / sources.cols + epsilon);
  if (threadIdx.x == 0) scores[blockIdx.x] = score;
}

__global__ void mixSources(View out, View sources, const float* allScores) {
  __shared__ float weights[kMixThreads];
  const int blocksPerRow = divideUp(out.cols, kMixThreads);
  const int64_t row = blockIdx.x / blocksPerRow;
  const int col = blockIdx.x % blocksPerRow * kMixThreads + threadIdx.x;
  const float* scores = allScores + row * sources.heads;

  float largest = -INFINITY;
  for (int head = laneIndex(); head < sources.heads; head += kLanes) largest = fmaxf(largest, scores[head]);
  largest = warpMax(largest);
  if (threadIdx.x < sources.heads) weights[threadIdx.x] = expf(scores[threadIdx.x] - largest);
  __syncthreads();
  if (col >= out.cols) return;

  float total = 0, mixed = 0;
#pragma unroll 4
  for (int head = 0; head < sources.heads; head++) {
    total += weights[head];
    mixed = fmaf(weights[head], sources.at(row, head)[col], mixed);
  }
  out.at(row)[col] = mixed / total;
}

}  // namespace

void rmsNorm(const Workspace& workspace, View out, View x, View weight, float epsilon) {
  workspace.launch(normalise, {x.rows * x.heads, threadsFor(x.cols)}, out, x, weight, epsilon);
}

void layerNorm(const Workspace& workspace, View out, View x, View weight, View bias, float epsilon) {
  workspace.launch(centreAndNormalise, {x.rows * x.heads, threadsFor(x.cols)}, out, x, weight, bias, epsilon);
}

void depthMix(Workspace workspace, View out, View sources, View query, float epsilon) {
  const int64_t vectors = sources.rows * sources.heads;
  float* scores = workspace.take<float>(vectors);
  workspace.launch(scoreSources, {vectors, threadsFor(sources.cols)}, scores, sources, query, epsilon);
  workspace.launch(mixSources, {out.rows * divideUp(out.cols, kMixThreads), kMixThreads}, out, sources, scores);
}

}  // namespace deltafin::cuda
