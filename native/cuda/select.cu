// Sparse attention's choice of keys. One kernel scores every key that a row sees. Another, with one block a row, finds
// the rank of the last key that fits, a byte at a time, and then lists the keys that reach it in order.
#include "cuda/float-tile.cuh"
#include "cuda/operations.cuh"
#include "cuda/row-table.cuh"
#include "key-rank.h"

namespace deltafin::cuda {
namespace {

using Tile = FloatTile<1, 4, false>;  // 32 heads of one row, by 128 keys.

constexpr int kListThreads = kLanes * kLanes, kDigits = 256;

// A run of rows.
struct Selection {
  View ids, q, weights, keys;
  uint32_t* ranks;  // [row of the run][key]
  int64_t firstRow = 0;
  int rows = 0;

  __host__ __device__ int visibleKeys(int row) const {
    return static_cast<int>(keys.rows - q.rows + firstRow + row + 1);
  }
  __device__ int64_t placeOf(int row) const { return firstRow + row; }  // In `ids`, `q` and `weights`.
  __device__ const float* keyOf(int /*row*/, int key) const { return keys.at(key); }
  __device__ uint32_t* ranksOf(int row) const { return ranks + row * keys.rows; }
};

// Rows of many sequences. `keys` gives their stride, and has as many rows as any of them sees.
struct TabledSelection : Selection {
  RowTable table;

  __host__ __device__ int visibleKeys(int row) const { return table.entries[row].keyCount; }
  __device__ int64_t placeOf(int row) const { return table.entries[row].row; }
  __device__ const float* keyOf(int row, int key) const { return table.entries[row].keys + key * keys.rowStride; }
};

template <typename Problem>
__global__ void __launch_bounds__(Tile::kThreads) rankKeys(const __grid_constant__ Problem at) {
  // The tile's own memory is free between its products.
  using Dots = float[Tile::kRows][Tile::kCols + 8];
  static_assert(sizeof(Dots) <= Tile::kSharedBytes);
  extern __shared__ float4 stageMemory[];
  Dots& dots = *reinterpret_cast<Dots*>(stageMemory);
  const int row = blockIdx.x % at.rows, firstKey = blockIdx.x / at.rows * Tile::kCols, depth = at.q.cols;
  const int keys = min(Tile::kCols, at.visibleKeys(row) - firstKey), own = threadIdx.x;
  if (keys <= 0) return;

  float score = 0;
  for (int firstHead = 0; firstHead < at.q.heads; firstHead += Tile::kRows) {
    const int heads = min(Tile::kRows, at.q.heads - firstHead);
    Tile tile;
    tile.multiply(
        depth,
        [&](int head, int col) {
          return head < heads && col < depth ? at.q.at(at.placeOf(row), firstHead + head) + col : nullptr;
        },
        [&](int key, int col) { return key < keys && col < depth ? at.keyOf(row, firstKey + key) + col : nullptr; });
    awaitCopies<0>();
    tile.forEachPair([&](int head, int key, float2 sums) { *reinterpret_cast<float2*>(&dots[head][key]) = sums; });
    __syncthreads();
    if (own < keys) {
#pragma unroll 8
      for (int head = 0; head < heads; head++) {
        score += __ldg(at.weights.at(at.placeOf(row), firstHead + head)) * fmaxf(dots[head][own], 0.0f);
      }
    }
    __syncthreads();
  }
  if (own < keys) at.ranksOf(row)[firstKey + own] = rankOfScore(score);
}

// Each warp owns a stretch of the keys. All its lanes call `visit(key, rank, isPresent)` together, on 32 keys in a row.
template <typename Visit>
__device__ void visitStretch(const uint32_t* ranks, int count, Visit visit) {
  constexpr int kHeld = 8;
  const int stretch = divideUp(count, kListThreads) * kLanes, end = min(count, (warpIndex() + 1) * stretch);
  for (int first = warpIndex() * stretch; first < end; first += kHeld * kLanes) {
    uint32_t held[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; i++) held[i] = ranks[min(first + i * kLanes + laneIndex(), end - 1)];
#pragma unroll
    for (int i = 0; i < kHeld; i++) {
      const int key = first + i * kLanes + laneIndex();
      visit(key, held[i], key < end);
    }
  }
}

// Every key above `rank` is selected, and the first `ties` of those at it.
struct Threshold {
  uint32_t rank;
  int ties;
};

__device__ Threshold findThreshold(const uint32_t* ranks, int count, int wanted) {
  __shared__ int tally[kDigits];
  __shared__ Threshold next;
  Threshold found{0, wanted};
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < kDigits) tally[threadIdx.x] = 0;
    __syncthreads();
    visitStretch(ranks, count, [&](int, uint32_t rank, bool isPresent) {
      if (isPresent && (rank ^ found.rank) >> shift < kDigits) atomicAdd(&tally[rank >> shift & (kDigits - 1)], 1);
    });
    __syncthreads();
    if (threadIdx.x < kDigits) {
      int above = 0;
      for (int digit = threadIdx.x + 1; digit < kDigits; digit++) above += tally[digit];
      if (above < found.ties && found.ties <= above + tally[threadIdx.x]) {
        next = {found.rank | threadIdx.x << shift, found.ties - above};
      }
    }
    __syncthreads();
    found = next;
  }
  return found;
}

template <typename Problem>
__global__ void __launch_bounds__(kListThreads) listBest(const __grid_constant__ Problem at) {
  __shared__ int aboveInWarp[kLanes], tiesInWarp[kLanes];
  const uint32_t* ranks = at.ranksOf(blockIdx.x);
  const int count = at.visibleKeys(blockIdx.x), lane = laneIndex();
  const Threshold threshold = findThreshold(ranks, count, at.ids.cols);

  int above = 0, ties = 0;
  visitStretch(ranks, count, [&](int, uint32_t rank, bool isPresent) {
    above += isPresent && rank > threshold.rank;
    ties += isPresent && rank == threshold.rank;
  });
  above = __reduce_add_sync(kAllLanes, above);
  ties = __reduce_add_sync(kAllLanes, ties);
  if (lane == 0) aboveInWarp[warpIndex()] = above, tiesInWarp[warpIndex()] = ties;
  __syncthreads();

  // From here on these count the keys before the ones being visited.
  above = __reduce_add_sync(kAllLanes, lane < warpIndex() ? aboveInWarp[lane] : 0);
  ties = __reduce_add_sync(kAllLanes, lane < warpIndex() ? tiesInWarp[lane] : 0);
  float* ids = at.ids.at(at.placeOf(blockIdx.x));
  visitStretch(ranks, count, [&](int key, uint32_t rank, bool isPresent) {
    const bool isAbove = isPresent && rank > threshold.rank, isTie = isPresent && rank == threshold.rank;
    const unsigned aboveLanes = __ballot_sync(kAllLanes, isAbove), tieLanes = __ballot_sync(kAllLanes, isTie);
    const unsigned earlier = (1u << lane) - 1;
    const int earlierTies = ties + __popc(tieLanes & earlier);
    if (isAbove || (isTie && earlierTies < threshold.ties)) {
      ids[above + __popc(aboveLanes & earlier) + min(earlierTies, threshold.ties)] = __int_as_float(key);
    }
    above += __popc(aboveLanes);
    ties += __popc(tieLanes);
  });
}

// The last row sees the most keys.
template <typename Problem>
void selectPiece(const Workspace& workspace, const Problem& at) {
  const int64_t tiles = int64_t{at.rows} * divideUp(at.visibleKeys(at.rows - 1), Tile::kCols);
  workspace.launch(rankKeys<Problem>, {tiles, Tile::kThreads, Tile::kSharedBytes}, at);
  workspace.launch(listBest<Problem>, {at.rows, kListThreads}, at);
}

}  // namespace

void selectKeys(Workspace workspace, View ids, View q, View weights, View keys) {
  const int64_t run = std::clamp<int64_t>(workspace.scratchBytes / (keys.rows * sizeof(uint32_t)), 1, q.rows);
  Selection at{ids, q, weights, keys, workspace.take<uint32_t>(run * keys.rows)};
  for (; at.firstRow < q.rows; at.firstRow += run) {
    at.rows = static_cast<int>(std::min(run, q.rows - at.firstRow));
    selectPiece(workspace, at);
  }
}

void selectKeysRuns(const Workspace& workspace, const Tensor& ids, const Tensor& q, const Tensor& weights,
                    const std::vector<KeyRun>& runs) {
  inRowTables(
      workspace, runs, true, [](int64_t keys) { return keys * sizeof(uint32_t); },
      [&](const KeyRun& run) {
        selectKeys(workspace, View(run.rowsOf(ids)), View(run.rowsOf(q)), View(run.rowsOf(weights)), View(run.keys));
      },
      [&](const RowTable& table, int rows) {
        View keys(runs[0].keys);
        keys.rows = table.entries[rows - 1].keyCount;
        uint32_t* ranks = Workspace(workspace).take<uint32_t>(rows * keys.rows);
        selectPiece(workspace, TabledSelection{{View(ids), View(q), View(weights), keys, ranks, 0, rows}, table});
      });
}

}  // namespace deltafin::cuda
