// The one matrix product: a batch of activation rows times a panel of weight rows, in any weight format.
//
// A few rows multiply the weights straight from their stored form. For more, a strip of the panel is decoded once,
// into the first-level cache, and then meets every row.
#pragma once

#include "cpu/kernels/tile.h"

constexpr int kBatchRows = 96;
constexpr int kStripOutputs = 4;
constexpr int64_t kStripColumns = 1024;
constexpr int kStripTileRows = kRegisters == 32 ? 6 : 3;

// Cuts a batch into tiles of nearly equal height. Once arranged, a tile holds each step of all its rows together.
struct Tiling {
  explicit Tiling(int64_t batchRows)
      : rows(batchRows),
        tiles(batchRows <= kTileRows ? 1 : divideUp(batchRows, kStripTileRows)),
        lowest(rows / tiles),
        tall(rows % tiles) {}

  int64_t firstRow(int64_t tile) const { return tile * lowest + std::min(tile, tall); }
  int64_t height(int64_t tile) const { return lowest + (tile < tall); }
  int64_t tileOf(int64_t row) const { return row < firstRow(tall) ? row / (lowest + 1) : (row - tall) / lowest; }

  int64_t rows, tiles;
  int64_t lowest, tall;  // The first `tall` tiles have one row more than `lowest`.
};

// The activations of one product, in the order in which a format decodes its weights.
template <typename Format>
struct ArrangedBatch {
  // Stores `count` columns of a row, from column `first`. Both are whole steps.
  void arrange(int64_t row, int64_t first, int64_t count, const float* __restrict source) const {
    const int64_t tile = tiling.tileOf(row), top = tiling.firstRow(tile), height = tiling.height(tile);
    float* __restrict target = data + top * cols + first * height + (row - top) * Format::kStep;
    for (int64_t i = 0; i < count; i += Format::kStep) {
      UNROLLED
      for (int position = 0; position < Format::kStep; ++position) {
        target[i * height + position] = source[i + Format::column(position)];
      }
    }
  }

  float* data;
  Tiling tiling;
  int64_t cols;
};

struct Panel {
  // Rows past `outputs` repeat the last, so that tiles are always whole.
  template <typename RowAt>
  Panel(int64_t first, int64_t end, const RowAt& rowAt) : outputs(std::min<int64_t>(kPanelOutputs, end - first)) {
    for (int64_t o = 0; o < kPanelOutputs; ++o) rows[o] = o < outputs ? rowAt(first + o) : rows[o - 1];
  }

  int64_t outputs;
  WeightRow rows[kPanelOutputs];
};

// Up to this many rows, a product waits for memory rather than for arithmetic.
constexpr int kMemoryBoundRows = 2;
constexpr int kStreamAheadBytes = 512;
// The activations that are used against the whole panel while they sit in the first-level cache.
constexpr int64_t kChunkFloats = 5 << 10;

template <typename Format, int kRows = kTileRows>
void accumulateDirectly(const Panel& panel, const ArrangedBatch<Format>& x, Vec* sums) {
  if constexpr (kRows > 1) {
    if (x.tiling.rows < kRows) return accumulateDirectly<Format, kRows - 1>(panel, x, sums);
  }
  constexpr int kOutputs = tileOutputs(kRows), kTileStepBytes = kOutputs * Format::kStepBytes;
  const int64_t steps = x.cols / Format::kStep;
  const int64_t chunks = kRows <= kMemoryBoundRows ? 1 : divideUp(x.cols * kRows, kChunkFloats);
  const uint8_t* ahead = Format::at(panel.rows[0], (chunks == 1 ? kOutputs : kPanelOutputs) * steps);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Steps range{chunk * steps / chunks, (chunk + 1) * steps / chunks};
    for (int64_t first = 0; first < panel.outputs; first += kOutputs) {
      const WeightRow* rows = panel.rows + first;
      // Long rows load fastest when each is prefetched on its own. Otherwise the rows that follow are prefetched.
      const auto prefetch = [&](int64_t step) {
        if constexpr (kRows <= kMemoryBoundRows && Format::kStepBytes > 16) {
          for (int o = 0; o < kOutputs; ++o) __builtin_prefetch(Format::at(rows[o], step) + kStreamAheadBytes);
        } else {
          for (int line = 0; line < kTileStepBytes; line += 64) __builtin_prefetch(ahead + line, 0, 2);
          ahead += kTileStepBytes;
        }
      };
      accumulateTile<Format, kRows, kOutputs>(rows, x.data + range.first * kRows * Format::kStep, range, sums + first,
                                              chunk > 0, prefetch);
    }
  }
}

template <typename Format>
void decodeStrip(const WeightRow* rows, Steps range, float* __restrict strip) {
  for (int64_t step = range.first; step < range.end; ++step) {
    UNROLLED
    for (int o = 0; o < kStripOutputs; ++o, strip += Format::kStep) {
      const auto block = Format::load(rows[o], step);
      UNROLLED
      for (int index = 0; index < Format::kStep / kLanes; ++index)
        store(strip + index * kLanes, Format::part(block, index));
    }
  }
}

template <int kStep, int kRows = kStripTileRows, typename Prefetch>
INLINE void accumulateStrip(const float* strip, const float* x, int64_t height, int64_t steps, Vec* sums, bool resumes,
                            const Prefetch& prefetch) {
  if constexpr (kRows > 2) {
    if (height < kRows) return accumulateStrip<kStep, kRows - 1>(strip, x, height, steps, sums, resumes, prefetch);
  }
  WeightRow rows[kStripOutputs];
  for (int o = 0; o < kStripOutputs; ++o) rows[o] = {reinterpret_cast<const uint8_t*>(strip + o * kStep), nullptr};
  using Decoded = Float32<kStep, kStripOutputs * kStep * sizeof(float)>;
  accumulateTile<Decoded, kRows, kStripOutputs>(rows, x, {0, steps}, sums, resumes, prefetch);
}

template <typename Format>
void accumulateByStrips(const Panel& panel, const ArrangedBatch<Format>& x, Vec* sums) {
  alignas(64) float strip[kStripOutputs * kStripColumns];
  const int64_t steps = x.cols / Format::kStep, chunkSteps = divideUp(steps, divideUp(x.cols, kStripColumns));
  for (int64_t start = 0; start < steps; start += chunkSteps) {
    const int64_t end = std::min(start + chunkSteps, steps);
    for (int64_t first = 0; first < panel.outputs; first += kStripOutputs) {
      decodeStrip<Format>(panel.rows + first, {start, end}, strip);
      // The next strip is the one below, else the top of the next chunk, else probably the rows after the panel.
      const bool isLast = first + kStripOutputs >= panel.outputs;
      const WeightRow* nextRows = panel.rows + (isLast ? 0 : first + kStripOutputs);
      const int64_t nextStart = !isLast ? start : end < steps ? end : kPanelOutputs * steps;
      for (int64_t tile = 0; tile < x.tiling.tiles; ++tile) {
        const uint8_t* upper = Format::at(nextRows[tile % 2], nextStart);
        const uint8_t* lower = Format::at(nextRows[tile % 2 + 2], nextStart);
        const auto prefetch = [=](int64_t step) {
          __builtin_prefetch(upper + step * Format::kStepBytes, 0, 2);
          __builtin_prefetch(lower + step * Format::kStepBytes, 0, 2);
        };
        const int64_t top = x.tiling.firstRow(tile), height = x.tiling.height(tile);
        accumulateStrip<Format::kStep>(strip, x.data + top * x.cols + start * height * Format::kStep, height,
                                       end - start, sums + top * kPanelOutputs + first, start > 0, prefetch);
      }
    }
  }
}

// What a thread needs to multiply panels.
struct PanelScratch {
  Vec sums[kBatchRows * kPanelOutputs];
  float products[2][kBatchRows][kPanelOutputs];
};

template <typename T>
T* scratchPerThread(Workspace& work) {
  return reinterpret_cast<T*>(work.perThread.floats(work.pool.size() * (sizeof(T) / sizeof(float))));
}

inline void addUpLanes(const Vec* sums, int64_t rows, int64_t outputs, float (*products)[kPanelOutputs]) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t o = 0; o < outputs; ++o) products[row][o] = sumLanes(sums[row * kPanelOutputs + o]);
  }
}

template <typename Format>
void multiplyPanel(const Panel& panel, const ArrangedBatch<Format>& x, Vec* sums, float (*products)[kPanelOutputs]) {
  if (x.tiling.tiles == 1) {
    accumulateDirectly(panel, x, sums);
  } else {
    accumulateByStrips(panel, x, sums);
  }
  addUpLanes(sums, x.tiling.rows, panel.outputs, products);
}

// The cost of one panel, as ThreadPool::forEach counts it.
template <typename Format>
int64_t panelCost(int64_t rows, int64_t cols) {
  return kPanelOutputs * cols / Format::kStep * Format::kStepBytes + kPanelOutputs * cols * rows / 2;
}
