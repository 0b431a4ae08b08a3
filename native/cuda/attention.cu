// Attention in spans of 512 keys at fixed positions. Each span gets its own softmax and weighted values, and a query's
// spans are merged in order, so one row over a long context fills the GPU and has the same bits as in a prefill.
#include "cuda/float-tile.cuh"
#include "cuda/operations.cuh"
#include "cuda/row-table.cuh"

namespace deltafin::cuda {
namespace {

constexpr int kSpanKeys = 512;
constexpr int kSoftmaxWarps = 4, kMergeThreads = 128;

struct SpanWeight {
  float largest, total;
};

// A run of the queries that share each key head, numbered row × headsPerKey + head. Scratch is by [key head][query].
struct Attention {
  View out, q, keys, values;
  float scale;
  bool causal;
  int headsPerKey;
  int64_t firstQuery = 0;
  int queries = 0, spans = 0;
  float* scores = nullptr;        // [span][key]
  float* mixes = nullptr;         // [span][col]
  SpanWeight* weights = nullptr;  // [span]

  __host__ __device__ int visibleKeys(int /*keyHead*/, int query) const {
    return static_cast<int>(causal ? keys.rows - q.rows + (firstQuery + query) / headsPerKey + 1 : keys.rows);
  }
  __device__ float* vectorOf(const View& view, int keyHead, int query) const {
    const auto index = static_cast<uint32_t>(firstQuery + query);
    return view.at(index / headsPerKey, keyHead * headsPerKey + index % headsPerKey);
  }
  __device__ const float* entryOf(const View& view, int keyHead, int key) const { return view.at(key, keyHead); }
  __device__ int64_t spanIndex(int keyHead, int query, int span) const {
    return (int64_t{keyHead} * queries + query) * spans + span;
  }
};

// Each row reads keys of its own, so it stands for a key head, and its heads for that head's queries.
struct SelectedAttention : Attention {
  View ids;
  uint32_t lastKey;

  __device__ float* vectorOf(const View& view, int row, int head) const { return view.at(row, head); }
  __device__ const float* entryOf(const View& view, int row, int key) const {
    return view.at(min(__float_as_uint(__ldg(ids.at(row) + key)), lastKey));
  }
};

// Rows of many sequences, each of which again stands for a key head. Of `keys` and `values`, only the shape is used.
struct TabledAttention : Attention {
  RowTable table;

  __host__ __device__ int visibleKeys(int row, int /*head*/) const { return table.entries[row].keyCount; }
  __device__ float* vectorOf(const View& view, int row, int head) const {
    return view.at(table.entries[row].row, head);
  }
  __device__ const float* entryOf(const View& view, int row, int key) const {
    return table.entries[row].keys + key * view.rowStride;
  }
};

struct TabledSelectedAttention : TabledAttention {
  View ids;

  __host__ __device__ int visibleKeys(int /*row*/, int /*head*/) const { return ids.cols; }
  __device__ const float* entryOf(const View& view, int row, int key) const {
    const RowTable::Entry& entry = table.entries[row];
    const uint32_t id = __float_as_uint(__ldg(ids.at(entry.row) + key));
    return entry.keys + min(id, static_cast<uint32_t>(entry.keyCount - 1)) * view.rowStride;
  }
};

// No query sees more keys than the last of the last key head.
template <typename Problem>
int mostKeys(const Problem& at) {
  return at.visibleKeys(at.keys.heads - 1, at.queries - 1);
}

// Takes the next coordinate out of a block's index.
__device__ int takeIndex(unsigned& index, int count) {
  const int taken = index % count;
  index /= count;
  return taken;
}

template <typename Tile, typename Problem>
__global__ void __launch_bounds__(Tile::kThreads) scoreKeys(const __grid_constant__ Problem at) {
  unsigned block = blockIdx.x;
  const int firstQuery = takeIndex(block, divideUp(at.queries, Tile::kRows)) * Tile::kRows;
  const int keyHead = takeIndex(block, at.keys.heads), firstKey = block * Tile::kCols;
  const int queries = min(Tile::kRows, at.queries - firstQuery);
  const int keys = at.visibleKeys(keyHead, firstQuery + queries - 1) - firstKey, depth = at.q.cols;
  if (keys <= 0) return;

  Tile tile;
  tile.multiply(
      depth,
      [&](int query, int col) {
        const float* vector = at.vectorOf(at.q, keyHead, firstQuery + query);
        return query < queries && col < depth ? vector + col : nullptr;
      },
      [&](int key, int col) {
        return key < keys && col < depth ? at.entryOf(at.keys, keyHead, firstKey + key) + col : nullptr;
      });
  tile.forEachPair([&](int query, int key, float2 sums) {
    float* scores = at.scores + at.spanIndex(keyHead, firstQuery + query, 0) * kSpanKeys;
    if (query < queries) *reinterpret_cast<float2*>(scores + firstKey + key) = sums;
  });
}

// One warp turns one span's scores into weights, and zeroes those of keys that its query cannot see.
template <typename Problem>
__global__ void softenSpans(const __grid_constant__ Problem at) {
  constexpr int kPerLane = kSpanKeys / kLanes;
  const unsigned index = blockIdx.x * kSoftmaxWarps + warpIndex();
  unsigned rest = index;
  const int span = takeIndex(rest, at.spans), query = takeIndex(rest, at.queries);
  const int keyHead = rest;
  if (keyHead >= at.keys.heads) return;
  const int visible = at.visibleKeys(keyHead, query) - span * kSpanKeys - laneIndex();
  float* stored = at.scores + int64_t{index} * kSpanKeys + laneIndex();

  float scores[kPerLane], largest = -INFINITY, total = 0;
#pragma unroll
  for (int i = 0; i < kPerLane; i++) {
    scores[i] = i * kLanes < visible ? stored[i * kLanes] * at.scale : -INFINITY;
    largest = fmaxf(largest, scores[i]);
  }
  largest = warpMax(largest);
#pragma unroll
  for (int i = 0; i < kPerLane; i++) {
    const float weight = i * kLanes < visible ? expf(scores[i] - largest) : 0.0f;
    stored[i * kLanes] = weight;
    total += weight;
  }
  total = warpSum(total);
  if (laneIndex() == 0) at.weights[index] = {largest, total};
}

template <typename Tile, typename Problem>
__global__ void __launch_bounds__(Tile::kThreads) mixValues(const __grid_constant__ Problem at) {
  unsigned block = blockIdx.x;
  const int firstCol = takeIndex(block, divideUp(at.values.cols, Tile::kCols)) * Tile::kCols;
  const int firstQuery = takeIndex(block, divideUp(at.queries, Tile::kRows)) * Tile::kRows;
  const int keyHead = takeIndex(block, at.keys.heads), span = block, firstKey = span * kSpanKeys;
  const int queries = min(Tile::kRows, at.queries - firstQuery), cols = at.values.cols - firstCol;
  const int keys = min(kSpanKeys, at.visibleKeys(keyHead, firstQuery + queries - 1) - firstKey);
  if (keys <= 0) return;

  Tile tile;
  tile.multiply(
      keys,
      [&](int query, int key) {
        const float* weights = at.scores + at.spanIndex(keyHead, firstQuery + query, span) * kSpanKeys;
        return query < queries ? weights + key : nullptr;
      },
      [&](int key, int col) {
        return key < keys && col < cols ? at.entryOf(at.values, keyHead, firstKey + key) + firstCol + col : nullptr;
      });
  tile.forEachPair([&](int query, int col, float2 sums) {
    float* mix = at.mixes + at.spanIndex(keyHead, firstQuery + query, span) * at.values.cols;
    if (query < queries && col < cols) *reinterpret_cast<float2*>(mix + firstCol + col) = sums;
  });
}

template <typename Problem>
__global__ void mergeSpans(const __grid_constant__ Problem at) {
  unsigned block = blockIdx.x;
  const int col = takeIndex(block, divideUp(at.values.cols, kMergeThreads)) * kMergeThreads + threadIdx.x;
  const int query = takeIndex(block, at.queries), keyHead = block;
  const int spans = divideUp(at.visibleKeys(keyHead, query), kSpanKeys);
  const int64_t first = at.spanIndex(keyHead, query, 0);

  float largest = -INFINITY;
  for (int span = laneIndex(); span < spans; span += kLanes) largest = fmaxf(largest, at.weights[first + span].largest);
  largest = warpMax(largest);
  if (col >= at.values.cols) return;

  float total = 0, mixed = 0;
#pragma unroll 8
  for (int span = 0; span < spans; span++) {
    const SpanWeight weight = at.weights[first + span];
    const float factor = expf(weight.largest - largest);
    total = fmaf(factor, weight.total, total);
    mixed = fmaf(factor, at.mixes[(first + span) * at.values.cols + col], mixed);
  }
  at.vectorOf(at.out, keyHead, query)[col] = mixed / total;
}

template <int kDown, int kAcross>
struct Tiling {
  using Scores = FloatTile<kDown, kAcross, false>;
  using Mixes = FloatTile<kDown, kAcross, true>;

  static int64_t queryTiles(const Attention& at) {
    return int64_t{at.keys.heads} * divideUp(at.queries, Scores::kRows);
  }
  template <typename Problem>
  static int64_t scoreBlocks(const Problem& at) {
    return queryTiles(at) * divideUp(mostKeys(at), Scores::kCols);
  }

  template <typename Problem>
  static void run(const Workspace& workspace, const Problem& at) {
    const int64_t vectors = int64_t{at.keys.heads} * at.queries;
    const int64_t mixBlocks = queryTiles(at) * at.spans * divideUp(at.values.cols, Mixes::kCols);
    workspace.launch(scoreKeys<Scores, Problem>, {scoreBlocks(at), Scores::kThreads, Scores::kSharedBytes}, at);
    workspace.launch(softenSpans<Problem>, {divideUp(vectors * at.spans, kSoftmaxWarps), kSoftmaxWarps * kLanes}, at);
    workspace.launch(mixValues<Mixes, Problem>, {mixBlocks, Mixes::kThreads, Mixes::kSharedBytes}, at);
    workspace.launch(mergeSpans<Problem>, {vectors * divideUp(at.values.cols, kMergeThreads), kMergeThreads}, at);
  }
};

using LargeTiling = Tiling<3, 4>;  // 96 queries, which is one row of K3's heads.
using SmallTiling = Tiling<1, 1>;

template <typename Problem>
void attendPiece(Workspace workspace, Problem at) {
  at.spans = divideUp(mostKeys(at), kSpanKeys);
  const size_t spans = static_cast<size_t>(at.keys.heads) * at.queries * at.spans;
  at.scores = workspace.take<float>(spans * kSpanKeys);
  at.mixes = workspace.take<float>(spans * at.values.cols);
  at.weights = workspace.take<SpanWeight>(spans);
  if (at.queries > SmallTiling::Scores::kRows && 2 * LargeTiling::scoreBlocks(at) > workspace.multiprocessors) {
    LargeTiling::run(workspace, at);
  } else {
    SmallTiling::run(workspace, at);
  }
}

// For `count` queries that each see `keys` keys.
size_t scratchBytes(int64_t count, int64_t keys, int64_t valueCols) {
  return ((kSpanKeys + valueCols) * sizeof(float) + sizeof(SpanWeight)) * divideUp(keys, kSpanKeys) * count;
}

// How many times the scratch holds that. At least once, so that `take` can refuse.
int64_t runsThatFit(const Workspace& workspace, int64_t count, int64_t keys, int valueCols) {
  const size_t room = workspace.scratchBytes - Workspace::kAlignmentSlack;
  return std::max<int64_t>(1, room / scratchBytes(count, keys, valueCols));
}

TabledAttention tabled(const Tensor& out, const Tensor& q, const KeyRun& anyRun, float scale, const RowTable& table,
                       int rows) {
  const int heads = static_cast<int>(q.heads);
  TabledAttention at{{View(out), View(q), View(anyRun.keys), View(anyRun.valuesFor(out)), scale, false, heads}, table};
  at.keys.heads = rows;
  at.queries = heads;
  return at;
}

}  // namespace

void attend(const Workspace& workspace, View out, View q, View keys, View values, float scale, bool causal) {
  constexpr int kTileQueries = LargeTiling::Scores::kRows;
  Attention at{out, q, keys, values, scale, causal, q.heads / keys.heads};
  const int64_t queries = q.rows * at.headsPerKey;
  if (std::max(queries, keys.rows) > INT_MAX / 2) throw std::runtime_error("attention has too many rows for CUDA");

  const int64_t fitting = runsThatFit(workspace, keys.heads, keys.rows, values.cols);
  const int64_t run = fitting > kTileQueries ? fitting / kTileQueries * kTileQueries : fitting;
  for (; at.firstQuery < queries; at.firstQuery += run) {
    at.queries = static_cast<int>(std::min(run, queries - at.firstQuery));
    attendPiece(workspace, at);
  }
}

void attendSelected(const Workspace& workspace, View out, View q, View keys, View values, View ids, float scale) {
  SelectedAttention at{{out, q, keys, values, scale, false, q.heads}, ids, static_cast<uint32_t>(keys.rows - 1)};
  at.keys.rows = ids.cols;
  at.queries = q.heads;
  const int64_t run = runsThatFit(workspace, q.heads, ids.cols, values.cols);
  for (int64_t first = 0; first < q.rows; first += run) {
    at.keys.heads = static_cast<int>(std::min(run, q.rows - first));
    at.out.data = out.data + first * out.rowStride;
    at.q.data = q.data + first * q.rowStride;
    at.ids.data = ids.data + first * ids.rowStride;
    attendPiece(workspace, at);
  }
}

void attendRuns(const Workspace& workspace, const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs,
                float scale) {
  inRowTables(
      workspace, runs, true, [&](int64_t keys) { return scratchBytes(q.heads, keys, out.cols); },
      [&](const KeyRun& run) {
        attend(workspace, View(run.rowsOf(out)), View(run.rowsOf(q)), View(run.keys), View(run.valuesFor(out)), scale,
               true);
      },
      [&](const RowTable& table, int rows) { attendPiece(workspace, tabled(out, q, runs[0], scale, table, rows)); });
}

void attendSelectedRuns(const Workspace& workspace, const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs,
                        const Tensor& ids, float scale) {
  inRowTables(
      workspace, runs, false, [&](int64_t) { return scratchBytes(q.heads, ids.cols, out.cols); },
      [&](const KeyRun& run) {
        attendSelected(workspace, View(run.rowsOf(out)), View(run.rowsOf(q)), View(run.keys), View(run.valuesFor(out)),
                       View(run.rowsOf(ids)), scale);
      },
      [&](const RowTable& table, int rows) {
        attendPiece(workspace, TabledSelectedAttention{tabled(out, q, runs[0], scale, table, rows), View(ids)});
      });
}

}  // namespace deltafin::cuda
