// Operations in which one thread computes one element.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"

namespace deltafin::cuda {
namespace {

template <typename Body>
__global__ void eachElement(int64_t count, int heads, int cols, Body body) {
  const int64_t index = globalThread();
  if (index >= count) return;
  const int64_t vector = index / cols, row = vector / heads;
  body(row, static_cast<int>(vector - row * heads), static_cast<int>(index - vector * cols));
}

template <typename Body>
void forEach(const Workspace& workspace, View shape, Body body) {
  constexpr int kThreads = 256;
  const int64_t count = shape.rows * shape.heads * shape.cols;
  workspace.launch(eachElement<Body>, {divideUp(count, kThreads), kThreads}, count, shape.heads, shape.cols, body);
}

// The copies of one launch travel in its parameters.
struct CopyTable {
  static constexpr size_t kMostCopies = 200;
  float* targets[kMostCopies];
  const float* sources[kMostCopies];
  int counts[kMostCopies];
};

constexpr int kCopyThreads = 256;

__global__ void copyFromTable(const __grid_constant__ CopyTable table, int blocksPerCopy) {
  const int copy = blockIdx.x / blocksPerCopy, count = table.counts[copy];
  float* __restrict__ target = table.targets[copy];
  const float* __restrict__ source = table.sources[copy];
  const int first = blockIdx.x % blocksPerCopy * kCopyThreads + threadIdx.x;
#pragma unroll 4
  for (int i = first; i < count; i += blocksPerCopy * kCopyThreads) target[i] = source[i];
}

__device__ float apply(Elementwise kind, float a, float b, SituCaps caps) {
  switch (kind) {
    case Elementwise::add:
      return a + b;
    case Elementwise::multiply:
      return a * b;
    case Elementwise::sigmoidGate:
      return sigmoid(a) * b;
    case Elementwise::siluGate:
      return a * sigmoid(a) * b;
    case Elementwise::geluTanh:  // (1 + tanh(y)) / 2 is the sigmoid of 2y.
      return a * sigmoid(1.59576912f * (a + 0.044715f * (a * a * a)));
    case Elementwise::geluErf:
      return a * (0.5f * erfcf(a * -0.707106781f));
    default:
      return situ(a, b, caps);
  }
}

}  // namespace

void fill(const Workspace& workspace, View out, float value) {
  forEach(workspace, out, [=] __device__(int64_t row, int head, int col) { out.at(row, head)[col] = value; });
}

void copy(const Workspace& workspace, View out, View x) {
  forEach(workspace, out,
          [=] __device__(int64_t row, int head, int col) { out.at(row, head)[col] = x.at(row, head)[col]; });
}

void copyEach(const Workspace& workspace, const std::vector<Copy>& copies) {
  constexpr int kLargestInTable = 1 << 20, kMostBlocksPerCopy = 256;
  CopyTable table{};
  size_t filled = 0;
  const auto launchTable = [&] {
    const int largest = *std::max_element(table.counts, table.counts + filled);
    const int blocksPerCopy = std::min(divideUp(largest, 4 * kCopyThreads), kMostBlocksPerCopy);
    workspace.launch(copyFromTable, {static_cast<int64_t>(filled) * blocksPerCopy, kCopyThreads}, table, blocksPerCopy);
    filled = 0;
  };
  for (const Copy& each : copies) {
    const int64_t count = each.out.rows * each.out.heads * each.out.cols;
    // A large copy, or a lone one, gains nothing from a table.
    if (count > kLargestInTable || copies.size() == 1) {
      copy(workspace, View(each.out), View(each.x));
      continue;
    }
    table.targets[filled] = each.out.as<float>();
    table.sources[filled] = each.x.as<float>();
    table.counts[filled] = static_cast<int>(count);
    if (++filled == CopyTable::kMostCopies) launchTable();
  }
  if (filled > 0) launchTable();
}

void elementwise(const Workspace& workspace, Elementwise kind, View out, View a, View b, SituCaps caps) {
  forEach(workspace, out, [=] __device__(int64_t row, int head, int col) {
    out.at(row, head)[col] = apply(kind, a.at(row, head)[col], b.at(row, head)[col], caps);
  });
}

void rotate(const Workspace& workspace, View x, View turns, bool adjacent) {
  View pairs = x;
  pairs.cols /= 2;
  forEach(workspace, pairs, [=] __device__(int64_t row, int head, int pair) {
    float* first = x.at(row, head) + (adjacent ? 2 * pair : pair);
    float* second = first + (adjacent ? 1 : x.cols / 2);
    const float a = *first, b = *second, cosine = turns.at(row, 0)[pair], sine = turns.at(row, 1)[pair];
    *first = a * cosine - b * sine;
    *second = b * cosine + a * sine;
  });
}

void combine(const Workspace& workspace, View out, View outputs, View shares) {
  forEach(workspace, out, [=] __device__(int64_t row, int, int col) {
    float total = 0;
#pragma unroll 16
    for (int head = 0; head < outputs.heads; head++)
      total = fmaf(shares.at(row)[head], outputs.at(row, head)[col], total);
    out.at(row)[col] = total;
  });
}

}  // namespace deltafin::cuda
