// Sparse attention's choice of keys: every key that a row sees gets a score, and the best are listed in order.
#pragma once

#include "cpu/kernels/panel.h"

// Bounds the scratch memory, which holds two ranks for each key of each of these rows.
constexpr int64_t kSelectionRows = 16;
constexpr int64_t kTaskKeys = 8 * kPanelOutputs;

struct Selection {
  const Tensor &ids, &q, &weights, &keys;

  int64_t visibleKeys(int64_t row) const { return keys.rows - q.rows + row + 1; }
};

inline void rankKeys(const Selection& op, int64_t row, const ArrangedBatch<Float32<16>>& queries, int64_t firstKey,
                     PanelScratch& scratch, uint32_t* ranks) {
  const int64_t end = std::min(firstKey + kTaskKeys, op.visibleKeys(row));
  for (int64_t first = firstKey; first < end; first += kPanelOutputs) {
    const Panel keys(
        first, end, [&](int64_t key) { return WeightRow{reinterpret_cast<const uint8_t*>(op.keys.at(key)), nullptr}; });
    multiplyPanel(keys, queries, scratch.sums, scratch.products[0]);
    float scores[kPanelOutputs] = {};
    for (int64_t head = 0; head < op.q.heads; ++head) {
      const float weight = *op.weights.at(row, head), *dots = scratch.products[0][head];
      for (int64_t key = 0; key < keys.outputs; ++key) scores[key] += weight * (dots[key] > 0 ? dots[key] : 0);
    }
    for (int64_t key = 0; key < keys.outputs; ++key) ranks[first + key] = rankOfScore(scores[key]);
  }
}

// Takes every key above the rank of the last one that fits, and the earliest of those at that rank.
inline void listBest(int32_t* ids, int64_t wanted, const uint32_t* ranks, int64_t count, uint32_t* spare) {
  uint32_t *const end = std::copy_n(ranks, count, spare), *const last = end - wanted;
  std::nth_element(spare, last, end);
  int64_t ties = std::count(last, end, *last);
  for (int32_t key = 0; key < count; ++key) {
    if (ranks[key] > *last || (ranks[key] == *last && ties-- > 0)) *ids++ = key;
  }
}

inline void applySelection(Workspace& work, const Selection& op) {
  const int64_t heads = op.q.heads, cols = op.q.cols, keys = op.keys.rows,
                mostRows = std::min(kSelectionRows, op.q.rows);
  // The scratch grows in large steps, or it would be allocated anew for every token.
  float* arranged = work.shared.floats(mostRows * (heads * cols + 2 * packing::roundUp(keys, 4096)));
  auto* ranks = reinterpret_cast<uint32_t*>(arranged + mostRows * heads * cols);
  auto* scratch = scratchPerThread<PanelScratch>(work);
  const auto queriesOf = [&](int64_t index) {
    return ArrangedBatch<Float32<16>>{arranged + index * heads * cols, Tiling(heads), cols};
  };
  for (int64_t first = 0; first < op.q.rows; first += mostRows) {
    const int64_t rows = std::min(mostRows, op.q.rows - first),
                  tasks = divideUp(op.visibleKeys(first + rows - 1), kTaskKeys);
    for (int64_t line = 0; line < rows * heads; ++line) {
      queriesOf(line / heads).arrange(line % heads, 0, cols, op.q.at(first + line / heads, line % heads));
    }
    work.pool.forEach(tasks * rows, kTaskKeys * heads * cols, [&](int64_t task, int thread) {
      const int64_t index = task % rows;
      rankKeys(op, first + index, queriesOf(index), task / rows * kTaskKeys, scratch[thread], ranks + 2 * index * keys);
    });
    work.pool.forEach(rows, 64 * keys, [&](int64_t index, int) {
      uint32_t* own = ranks + 2 * index * keys;
      listBest(op.ids.at<int32_t>(first + index), op.ids.cols, own, op.visibleKeys(first + index), own + keys);
    });
  }
}
