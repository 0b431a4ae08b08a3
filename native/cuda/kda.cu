// KDA's two stateful operations: the short convolution and the delta-rule recurrence.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"

namespace deltafin::cuda {
namespace {

constexpr int kMaxTaps = 8;
// A thread takes at least as many rows as the history has, so that only a column's first thread touches it.
constexpr int kConvRows = 16, kConvThreads = 128;

// The runs of one launch travel in its parameters, of which there may be 4 KB.
struct RunTable {
  static constexpr size_t kMostRuns = 224;
  struct Entry {
    float* state;
    int row;
    unsigned rows : 31, readOnly : 1;
  } entries[kMostRuns];
};

// Calls `launch(table, count)` until all runs have been in a table.
template <typename Launch>
void inTables(const std::vector<StateRun>& runs, Launch launch) {
  for (size_t first = 0; first < runs.size(); first += RunTable::kMostRuns) {
    RunTable table{};
    const size_t count = std::min(RunTable::kMostRuns, runs.size() - first);
    for (size_t i = 0; i < count; i++) {
      const StateRun& run = runs[first + i];
      table.entries[i] = {run.state.as<float>(), static_cast<int>(run.row), static_cast<unsigned>(run.rows),
                          run.readOnly};
    }
    launch(table, static_cast<int64_t>(count));
  }
}

__device__ void convolveColumn(const View& out, const View& x, const View& taps, const View& history, bool readOnly,
                               int64_t firstRow, int col) {
  const int past = taps.cols - 1;
  const bool writesHistory = firstRow == 0 && !readOnly;
  const auto input = [&](int64_t row) { return row < 0 ? history.at(past + row)[col] : x.at(row)[col]; };

  // Index i holds what belongs to the row i before the current one.
  float weights[kMaxTaps], window[kMaxTaps], last[kMaxTaps];
#pragma unroll
  for (int i = 0; i < kMaxTaps; i++) {
    weights[i] = i <= past ? taps.at(col)[past - i] : 0.0f;
    window[i] = i < past ? input(firstRow - 1 - i) : 0.0f;
    last[i] = i < past && writesHistory ? input(x.rows - 1 - i) : 0.0f;
  }
  for (int64_t row = firstRow; row < min(x.rows, firstRow + kConvRows); row++) {
    const float newest = x.at(row)[col];
    float total = 0;
#pragma unroll
    for (int i = kMaxTaps - 1; i >= 0; i--) {
      window[i] = i > 0 ? window[i - 1] : newest;
      if (i <= past) total = fmaf(weights[i], window[i], total);
    }
    out.at(row)[col] = total * sigmoid(total);
  }
#pragma unroll
  for (int i = 0; i < kMaxTaps; i++) {
    if (i < past && writesHistory) history.at(past - 1 - i)[col] = last[i];
  }
}

__global__ void convolve(View out, View x, View taps, View history, bool readOnly) {
  const int64_t firstRow = globalThread() / x.cols * kConvRows;
  if (firstRow < x.rows) convolveColumn(out, x, taps, history, readOnly, firstRow, globalThread() % x.cols);
}

// No run has more than kConvRows rows.
__global__ void convolveRuns(View out, View x, View taps, const __grid_constant__ RunTable table) {
  const int blocksPerRun = divideUp(x.cols, kConvThreads), col = blockIdx.x % blocksPerRun * kConvThreads + threadIdx.x;
  const RunTable::Entry run = table.entries[blockIdx.x / blocksPerRun];
  View history;
  history.data = run.state;
  history.rowStride = x.cols;
  out.data = out.at(run.row);
  x.data = x.at(run.row);
  x.rows = run.rows;
  if (col < x.cols) convolveColumn(out, x, taps, history, run.readOnly, 0, col);
}

// A block keeps 32 value columns of one head's state in registers, four lanes to a column.
constexpr int kScanColumns = 32, kColumnLanes = 4, kScanThreads = kScanColumns * kColumnLanes;
constexpr int kScanRows = 16;

struct Scan {
  View out, q, k, v, forget, beta, bias, rate;
  float lowerBound;

  explicit Scan(const DeltaScan& scan)
      : out(scan.out),
        q(scan.q),
        k(scan.k),
        v(scan.v),
        forget(scan.forget),
        beta(scan.beta),
        bias(scan.bias),
        rate(scan.rate),
        lowerBound(scan.lowerBound) {}

  __host__ __device__ int blocksPerRun() const { return out.heads * (out.cols / kScanColumns); }
};

template <int kSize>
struct alignas(16) ScanRow {
  float q[kSize], k[kSize], decay[kSize], v[kScanColumns], beta;

  // One warp calls this together.
  __device__ void prepare(const Scan& scan, int64_t row, int head, int firstColumn) {
    constexpr int kPerLane = kSize / kLanes;
    const int lane = laneIndex();
    const float rate = *scan.rate.at(0, head), rawBeta = *scan.beta.at(row, head);
    const float value = scan.v.at(row, head)[firstColumn + lane];
    float rawQ[kPerLane], rawK[kPerLane], gate[kPerLane], qSquares = 0, kSquares = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; i++) {
      const int channel = i * kLanes + lane;
      rawQ[i] = scan.q.at(row, head)[channel];
      rawK[i] = scan.k.at(row, head)[channel];
      gate[i] = scan.forget.at(row, head)[channel] + scan.bias.at(0, head)[channel];
      qSquares = fmaf(rawQ[i], rawQ[i], qSquares);
      kSquares = fmaf(rawK[i], rawK[i], kSquares);
    }
    const float qFactor = 1.0f / sqrtf(warpSum(qSquares) + 1e-6f), kFactor = 1.0f / sqrtf(warpSum(kSquares) + 1e-6f);
#pragma unroll
    for (int i = 0; i < kPerLane; i++) {
      const int channel = i * kLanes + lane;
      q[channel] = rawQ[i] * qFactor;
      k[channel] = rawK[i] * kFactor;
      decay[channel] = expf(scan.lowerBound * sigmoid(rate * gate[i]));
    }
    v[lane] = value;
    if (lane == 0) beta = sigmoid(rawBeta);
  }
};

// A lane holds runs of four keys, which it reads from shared memory in one load.
__device__ int keyOf(int held) { return (held / 4 * kColumnLanes + threadIdx.x % kColumnLanes) * 4 + held % 4; }

__device__ void loadRun(float (&run)[4], const float* source) {
  const float4 loaded = *reinterpret_cast<const float4*>(source);
  run[0] = loaded.x, run[1] = loaded.y, run[2] = loaded.z, run[3] = loaded.w;
}

__device__ float columnSum(const float (&sums)[4]) {
  return warpSum<kColumnLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <int kSize>
__device__ float advance(float (&state)[kSize / kColumnLanes], const ScanRow<kSize>& row) {
  constexpr int kRuns = kSize / kColumnLanes / 4;
  float k[kRuns][4], other[4], recalled[4] = {}, output[4] = {};
#pragma unroll
  for (int run = 0; run < kRuns; run++) {
    loadRun(k[run], row.k + keyOf(4 * run));
    loadRun(other, row.decay + keyOf(4 * run));
#pragma unroll
    for (int i = 0; i < 4; i++) {
      state[4 * run + i] *= other[i];
      recalled[i] = fmaf(state[4 * run + i], k[run][i], recalled[i]);
    }
  }
  const float correction = row.beta * (row.v[threadIdx.x / kColumnLanes] - columnSum(recalled));
#pragma unroll
  for (int run = 0; run < kRuns; run++) {
    loadRun(other, row.q + keyOf(4 * run));
#pragma unroll
    for (int i = 0; i < 4; i++) {
      state[4 * run + i] = fmaf(k[run][i], correction, state[4 * run + i]);
      output[i] = fmaf(state[4 * run + i], other[i], output[i]);
    }
  }
  return columnSum(output) * (1.0f / sqrtf(kSize));
}

template <int kSize>
__device__ void scanRun(const Scan& scan, const RunTable::Entry run, int block) {
  constexpr int kHeld = kSize / kColumnLanes, kBlocksPerHead = kSize / kScanColumns;
  __shared__ ScanRow<kSize> prepared[kScanRows];
  const int head = block / kBlocksPerHead, firstColumn = block % kBlocksPerHead * kScanColumns;
  const int column = firstColumn + threadIdx.x / kColumnLanes;
  float* stored = run.state + int64_t{head} * kSize * kSize + column;

  float state[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; i++) state[i] = stored[keyOf(i) * kSize];
  const int64_t end = int64_t{run.row} + run.rows;
  for (int64_t first = run.row; first < end; first += kScanRows) {
    const int rows = static_cast<int>(min(int64_t{kScanRows}, end - first));
    for (int row = warpIndex(); row < rows; row += kScanThreads / kLanes) {
      prepared[row].prepare(scan, first + row, head, firstColumn);
    }
    __syncthreads();
    for (int row = 0; row < rows; row++) {
      const float output = advance<kSize>(state, prepared[row]);
      if (threadIdx.x % kColumnLanes == 0) scan.out.at(first + row, head)[column] = output;
    }
    __syncthreads();
  }
  if (run.readOnly) return;
#pragma unroll
  for (int i = 0; i < kHeld; i++) stored[keyOf(i) * kSize] = state[i];
}

template <int kSize>
__global__ void __launch_bounds__(kScanThreads, 3) scanRows(const __grid_constant__ Scan scan, RunTable::Entry run) {
  scanRun<kSize>(scan, run, blockIdx.x);
}

template <int kSize>
__global__ void __launch_bounds__(kScanThreads, 3)
    scanRuns(const __grid_constant__ Scan scan, const __grid_constant__ RunTable table) {
  scanRun<kSize>(scan, table.entries[blockIdx.x / scan.blocksPerRun()], blockIdx.x % scan.blocksPerRun());
}

}  // namespace

void shortConvRuns(const Workspace& workspace, const Tensor& out, const Tensor& x, View taps,
                   const std::vector<StateRun>& runs) {
  // A long run, or a lone one, gains nothing from a table.
  std::vector<StateRun> together;
  for (const StateRun& run : runs) {
    if (run.rows <= kConvRows && runs.size() > 1) {
      together.push_back(run);
    } else {
      const int64_t threads = divideUp(run.rows, kConvRows) * x.cols;
      workspace.launch(convolve, {divideUp(threads, kConvThreads), kConvThreads}, View(run.rowsOf(out)),
                       View(run.rowsOf(x)), taps, View(run.state), run.readOnly);
    }
  }
  inTables(together, [&](const RunTable& table, int64_t count) {
    workspace.launch(convolveRuns, {count * divideUp(x.cols, kConvThreads), kConvThreads}, View(out), View(x), taps,
                     table);
  });
}

void deltaScanRuns(const Workspace& workspace, const DeltaScan& all, const std::vector<StateRun>& runs) {
  const Scan scan(all);
  const int size = scan.out.cols;
  inTables(runs, [&](const RunTable& table, int64_t count) {
    const Grid grid{count * scan.blocksPerRun(), kScanThreads};
    // A lone run, as in all decoding of one sequence, is launched without the large table.
    if (count == 1) {
      workspace.launch(size == 32   ? scanRows<32>
                       : size == 64 ? scanRows<64>
                                    : scanRows<128>,
                       grid, scan, table.entries[0]);
    } else {
      workspace.launch(size == 32 ? scanRuns<32> : size == 64 ? scanRuns<64> : scanRuns<128>, grid, scan, table);
    }
  });
}

}  // namespace deltafin::cuda
