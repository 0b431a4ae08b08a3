// Attention with a running softmax. Keys go in blocks at fixed positions, each used by several query heads at once.
#pragma once

#include "cpu/kernels/panel.h"

constexpr int kMaxTaskHeads = 4 * kTileRows;

struct Attention {
  const Tensor &out, &q, &keys, &values;
  float scale;
  bool causal;
  const Tensor* ids;  // The keys that each row reads, if it does not read them all.

  int64_t visibleKeys(int64_t row) const { return ids ? ids->cols : causal ? keys.rows - q.rows + row + 1 : keys.rows; }
  int64_t position(int64_t row, int64_t key) const {
    return ids ? std::min<int64_t>(ids->at<uint32_t>(row)[key], keys.rows - 1) : key;
  }
};

struct RunningSoftmax {
  // Turns a block's scores into weights, and rescales what has been summed if the best score has moved.
  void take(float* scores, int64_t count, float scale, int64_t cols) {
    float newBest = best;
    for (int64_t key = 0; key < count; ++key) newBest = std::max(newBest, scores[key] *= scale);
    std::fill(scores + count, scores + kPanelOutputs, -INFINITY);
    if (newBest != best) {
      const Vec shrink = exp(splat(best - newBest));
      for (int64_t i = 0; i < cols; i += kLanes) store(weighted + i, load(weighted + i) * shrink);
      total *= shrink;
      best = newBest;
    }
    for (int key = 0; key < kPanelOutputs; key += kLanes) {
      const Vec weights = exp(load(scores + key) - best);
      store(scores + key, weights);
      total += weights;
    }
  }

  float weighted[512];
  Vec total;
  float best;
};

struct AttentionScratch {
  Vec sums[kMaxTaskHeads * kPanelOutputs];
  float queries[kMaxTaskHeads * 576];
  float scores[kMaxTaskHeads][kPanelOutputs];
  RunningSoftmax heads[kMaxTaskHeads];
};

struct ValueBlock {
  const float* const* rows;
  int64_t count, cols;
};

template <int kHeads, int kVectors>
INLINE void addValueTile(RunningSoftmax* heads, const float (*weights)[kPanelOutputs], ValueBlock block, int64_t col) {
  Vec sums[kHeads][kVectors] = {};
  for (int64_t key = 0; key < block.count; ++key) {
    UNROLLED
    for (int i = 0; i < kHeads * kVectors; ++i) {
      const int head = i / kVectors, j = i % kVectors;
      const Vec value = load(block.rows[key] + col + j * kLanes);
      sums[head][j] = multiplyAdd(splat(weights[head][key]), value, sums[head][j]);
    }
  }
  UNROLLED
  for (int i = 0; i < kHeads * kVectors; ++i) {
    float* target = heads[i / kVectors].weighted + col + i % kVectors * kLanes;
    store(target, load(target) + sums[i / kVectors][i % kVectors]);
  }
}

template <int kHeads = kTileRows>
void addValues(RunningSoftmax* heads, int64_t count, const float (*weights)[kPanelOutputs], ValueBlock block) {
  if constexpr (kHeads > 1) {
    if (count < kHeads) return addValues<kHeads - 1>(heads, count, weights, block);
  }
  constexpr int kVectors = tileOutputs(kHeads);
  int64_t col = 0;
  for (; col + kVectors * kLanes <= block.cols; col += kVectors * kLanes) {
    addValueTile<kHeads, kVectors>(heads, weights, block, col);
  }
  for (; col < block.cols; col += kLanes) addValueTile<kHeads, 1>(heads, weights, block, col);
}

// `count` heads of one row, all of which read the same keys.
inline void attendHeads(const Attention& op, int64_t row, int64_t firstHead, int64_t count, AttentionScratch& scratch) {
  const int64_t group = firstHead / (op.q.heads / op.keys.heads), cols = op.values.cols;
  const int64_t visible = op.visibleKeys(row);
  const ArrangedBatch<Float32<16>> queries{scratch.queries, Tiling(count), op.q.cols};
  for (int64_t head = 0; head < count; ++head) {
    queries.arrange(head, 0, op.q.cols, op.q.at(row, firstHead + head));
    scratch.heads[head] = {{}, Vec{}, -INFINITY};
  }
  for (int64_t first = 0; first < visible; first += kPanelOutputs) {
    const float* valueRows[kPanelOutputs];
    const Panel keys(first, visible, [&](int64_t key) {
      const int64_t position = op.position(row, key);
      valueRows[key - first] = op.values.at(position, group);
      return WeightRow{reinterpret_cast<const uint8_t*>(op.keys.at(position, group)), nullptr};
    });
    multiplyPanel(keys, queries, scratch.sums, scratch.scores);
    for (int64_t head = 0; head < count; ++head)
      scratch.heads[head].take(scratch.scores[head], keys.outputs, op.scale, cols);
    const ValueBlock values{valueRows, keys.outputs, cols};
    for (int64_t head = 0; head < count; head += kTileRows) {
      addValues(scratch.heads + head, count - head, scratch.scores + head, values);
    }
  }
  for (int64_t head = 0; head < count; ++head) {
    const RunningSoftmax& softmax = scratch.heads[head];
    const float total = sumLanes(softmax.total);
    float* target = op.out.at(row, firstHead + head);
    for (int64_t i = 0; i < cols; i += kLanes) store(target + i, load(softmax.weighted + i) / total);
  }
}

inline void applyAttention(Workspace& work, const Attention& op) {
  const int64_t groupHeads = op.q.heads / op.keys.heads, groups = op.q.rows * op.keys.heads;
  // Wide tasks read the keys less often, but a single row must still occupy every thread.
  const int64_t wantedTasks = std::max(divideUp(groupHeads, kMaxTaskHeads), divideUp(work.pool.size(), groups));
  const int64_t taskHeads = divideUp(groupHeads, wantedTasks), tasksPerGroup = divideUp(groupHeads, taskHeads);
  const int64_t cost = taskHeads * op.visibleKeys(op.q.rows - 1) * (op.keys.cols + op.values.cols);
  auto* scratch = scratchPerThread<AttentionScratch>(work);
  work.pool.forEach(groups * tasksPerGroup, cost, [&](int64_t task, int thread) {
    const int64_t group = task / tasksPerGroup, first = task % tasksPerGroup * taskHeads;
    attendHeads(op, group / op.keys.heads, group % op.keys.heads * groupHeads + first,
                std::min(taskHeads, groupHeads - first), scratch[thread]);
  });
}
