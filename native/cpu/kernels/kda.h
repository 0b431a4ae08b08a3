// The two recurrent operations of a KDA layer. Both go row by row, so a prompt may be cut anywhere.
#pragma once

#include "cpu/kernels/math.h"
#include "cpu/kernels/panel.h"

// One vector of channels, with the last rows held in `window`.
inline void convolveChannels(const Tensor& out, const Tensor& x, const Tensor& taps, const StateRun& run,
                             int64_t first) {
  const Tensor& history = run.state;
  const int64_t count = std::min<int64_t>(kLanes, out.cols - first), last = taps.cols - 1;
  Vec weights[8] = {}, window[8] = {};
  for (int64_t tap = 0; tap <= last; ++tap) {
    float lanes[kLanes] = {};
    for (int64_t lane = 0; lane < count; ++lane) lanes[lane] = taps.at(first + lane)[tap];
    weights[tap] = load(lanes);
  }
  for (int64_t tap = 0; tap < last; ++tap) window[tap] = loadUpTo(history.at(tap) + first, count);
  for (int64_t row = 0; row < out.rows; ++row) {
    window[last] = loadUpTo(x.at(row) + first, count);
    Vec sum = weights[0] * window[0];
    for (int64_t tap = 1; tap <= last; ++tap) {
      sum = multiplyAdd(weights[tap], window[tap], sum);
      window[tap - 1] = window[tap];
    }
    storeUpTo(out.at(row) + first, count, silu(sum));
  }
  if (run.readOnly) return;
  for (int64_t tap = 0; tap < last; ++tap) storeUpTo(history.at(tap) + first, count, window[tap]);
}

// `out` and `x` are the run's rows.
inline void applyShortConv(Workspace& work, const Tensor& out, const Tensor& x, const Tensor& taps,
                           const StateRun& run) {
  work.pool.forEach(divideUp(out.cols, kLanes), kLanes * 48 * (out.rows + 2),
                    [&](int64_t group, int) { convolveChannels(out, x, taps, run, group * kLanes); });
}

// What one row does to one head's state.
struct DeltaStep {
  float q[128], k[128], decay[128], decayedK[128];
  float beta;
};

inline void prepareStep(const DeltaScan& scan, int64_t row, int64_t head, DeltaStep& step) {
  const int64_t size = scan.out.cols;
  const float *q = scan.q.at(row, head), *k = scan.k.at(row, head);
  const float qScale = 1 / std::sqrt(dot(q, q, size) + 1e-6f), kScale = 1 / std::sqrt(dot(k, k, size) + 1e-6f);
  const float rate = *scan.rate.at(0, head);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec forget = load(scan.forget.at(row, head) + i) + load(scan.bias.at(0, head) + i);
    const Vec decay = exp(scan.lowerBound * sigmoid(rate * forget)), key = load(k + i) * kScale;
    store(step.q + i, load(q + i) * qScale);
    store(step.k + i, key);
    store(step.decay + i, decay);
    store(step.decayedK + i, decay * key);
  }
  step.beta = sigmoid(splat(*scan.beta.at(row, head)))[0];
}

// The state's value columns are independent. A band of them stays in the first-level cache between its two passes.
constexpr int kBandColumns = kLanes < 8 ? 16 : 32;

inline void advanceBand(const DeltaStep& step, int64_t size, float* state, const float* v, float* out) {
  constexpr int kVectors = kBandColumns / kLanes;
  Vec change[kVectors] = {}, read[kVectors] = {};
  for (int64_t key = 0; key < size; ++key) {
    UNROLLED
    for (int j = 0; j < kVectors; ++j) {
      change[j] = multiplyAdd(load(state + key * size + j * kLanes), splat(step.decayedK[key]), change[j]);
    }
  }
  for (int j = 0; j < kVectors; ++j) change[j] = step.beta * (load(v + j * kLanes) - change[j]);
  for (int64_t key = 0; key < size; ++key) {
    const Vec k = splat(step.k[key]), q = splat(step.q[key]), decay = splat(step.decay[key]);
    UNROLLED
    for (int j = 0; j < kVectors; ++j) {
      float* cell = state + key * size + j * kLanes;
      const Vec updated = multiplyAdd(k, change[j], decay * load(cell));
      store(cell, updated);
      read[j] = multiplyAdd(updated, q, read[j]);
    }
  }
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (int j = 0; j < kVectors; ++j) store(out + j * kLanes, read[j] * scale);
}

// Where a thread advances a head's state that must be left as it was.
struct HeadState {
  float cells[128 * 128];
};

// `scan` has the run's rows.
inline void applyDeltaScan(Workspace& work, const DeltaScan& scan, const StateRun& run) {
  const int64_t size = scan.out.cols;
  HeadState* copies = run.readOnly ? scratchPerThread<HeadState>(work) : nullptr;
  work.pool.forEach(scan.out.heads, scan.out.rows * size * size * 8, [&](int64_t head, int thread) {
    float* state = run.readOnly ? copies[thread].cells : run.state.at(head);
    if (run.readOnly) std::copy_n(run.state.at(head), size * size, state);
    DeltaStep step;
    for (int64_t row = 0; row < scan.out.rows; ++row) {
      prepareStep(scan, row, head, step);
      for (int64_t i = 0; i < size; i += kBandColumns) {
        advanceBand(step, size, state + i, scan.v.at(row, head) + i, scan.out.at(row, head) + i);
      }
    }
  });
}
