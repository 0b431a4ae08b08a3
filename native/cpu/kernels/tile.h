// The innermost loop of every matrix product: a few activation rows times a few weight rows, summed in registers.
//
// Every pair of rows has a single vector of sums, which takes the columns in order and is added up once at the end.
// Tiles, chunks and batches decide only when that happens, so they cannot change a bit.
#pragma once

#include "cpu/kernels/math.h"

constexpr int kPanelOutputs = 32;
constexpr int kTileRows = 6;

// The weight rows taken together with `rows` activation rows, so that the sums fit the registers.
constexpr int tileOutputs(int rows) { return rows <= 2 || kRegisters == 32 ? 4 : 2; }

struct Steps {
  int64_t first, end;
};

template <typename Format, int kRows, int kOutputs>
INLINE void accumulatePart(Vec (&sums)[kRows][kOutputs], const typename Format::Block* blocks, const float* x,
                           int index) {
  // Only the shorter side of the tile is held in registers. The other passes through one.
  if constexpr (kRows < kOutputs) {
    Vec activations[kRows];
    UNROLLED
    for (int r = 0; r < kRows; ++r) activations[r] = load(x + r * Format::kStep);
    UNROLLED
    for (int o = 0; o < kOutputs; ++o) {
      const Vec weights = Format::part(blocks[o], index);
      UNROLLED
      for (int r = 0; r < kRows; ++r) sums[r][o] = multiplyAdd(weights, activations[r], sums[r][o]);
    }
  } else {
    Vec weights[kOutputs];
    UNROLLED
    for (int o = 0; o < kOutputs; ++o) weights[o] = Format::part(blocks[o], index);
    UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const Vec activations = load(x + r * Format::kStep);
      UNROLLED
      for (int o = 0; o < kOutputs; ++o) sums[r][o] = multiplyAdd(weights[o], activations, sums[r][o]);
    }
  }
}

// `x` points at the first step. `saved` has kPanelOutputs sums for each row, which are continued if `resumes`.
template <typename Format, int kRows, int kOutputs, typename Prefetch>
INLINE void accumulateTile(const WeightRow* weightRows, const float* x, Steps steps, Vec* saved, bool resumes,
                           const Prefetch& prefetch) {
  Vec sums[kRows][kOutputs];
  UNROLLED
  for (int i = 0; i < kRows * kOutputs; ++i) {
    sums[i / kOutputs][i % kOutputs] = resumes ? saved[i / kOutputs * kPanelOutputs + i % kOutputs] : Vec{};
  }
  for (int64_t step = steps.first; step < steps.end; ++step, x += kRows * Format::kStep) {
    prefetch(step);
    typename Format::Block blocks[kOutputs];
    UNROLLED
    for (int o = 0; o < kOutputs; ++o) blocks[o] = Format::load(weightRows[o], step);
    UNROLLED
    for (int index = 0; index < Format::kStep / kLanes; ++index) {
      accumulatePart<Format>(sums, blocks, x + index * kLanes, index);
    }
  }
  UNROLLED
  for (int i = 0; i < kRows * kOutputs; ++i) {
    saved[i / kOutputs * kPanelOutputs + i % kOutputs] = sums[i / kOutputs][i % kOutputs];
  }
}

// Rows of float32, which lie `Stride` bytes further at each step.
template <int Step, int Stride = Step * sizeof(float)>
struct Float32 : WeightFormat<Step, Stride> {
  using Block = const uint8_t*;
  static INLINE Block load(WeightRow row, int64_t step) { return Float32::at(row, step); }
  static INLINE Vec part(Block block, int index) { return loadAs<Vec>(block + index * sizeof(Vec)); }
};
