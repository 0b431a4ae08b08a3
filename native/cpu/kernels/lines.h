// The operations that pass once over their lines of activations.
#pragma once

#include "cpu/kernels/math.h"

template <Elementwise kKind>
void applyElementwise(Workspace& work, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) {
  const int64_t cols = out.cols;
  work.forEachLine(out, kKind <= Elementwise::multiply ? 12 : 48, [&](int64_t row, int64_t head) {
    const float *left = a.at(row, head), *right = b.at(row, head);
    float* target = out.at(row, head);
    for (int64_t i = 0; i < cols; i += kLanes) {
      const Vec x = loadUpTo(left + i, cols - i), y = loadUpTo(right + i, cols - i);
      storeUpTo(target + i, cols - i,
                kKind == Elementwise::add           ? x + y
                : kKind == Elementwise::multiply    ? x * y
                : kKind == Elementwise::sigmoidGate ? sigmoid(x) * y
                : kKind == Elementwise::siluGate    ? silu(x) * y
                : kKind == Elementwise::geluTanh    ? geluTanh(x)
                : kKind == Elementwise::geluErf     ? geluErf(x)
                                                    : situ(x, y, caps));
    }
  });
}

inline void applyRmsNorm(Workspace& work, const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) {
  const int64_t cols = out.cols;
  work.forEachLine(out, 12, [&](int64_t row, int64_t head) {
    const float *source = x.at(row, head), *weights = weight.at(0);
    const float scale = inverseRms(source, cols, epsilon);
    float* target = out.at(row, head);
    for (int64_t i = 0; i < cols; ++i) target[i] = weights[i] * (source[i] * scale);
  });
}

inline void applyLayerNorm(Workspace& work, const Tensor& out, const Tensor& x, const Tensor& weight,
                           const Tensor& bias, float epsilon) {
  const int64_t cols = out.cols;
  work.forEachLine(out, 20, [&](int64_t row, int64_t head) {
    const float* source = x.at(row, head);
    float* target = out.at(row, head);
    Vec sum{};
    for (int64_t i = 0; i < cols; i += kLanes) sum += loadUpTo(source + i, cols - i);
    const float mean = sumLanes(sum) / static_cast<float>(cols);
    for (int64_t i = 0; i < cols; ++i) target[i] = source[i] - mean;
    const float scale = inverseRms(target, cols, epsilon);
    for (int64_t i = 0; i < cols; ++i) target[i] = weight.at(0)[i] * (target[i] * scale) + bias.at(0)[i];
  });
}

// target = Σ_h shares[h] · lines[row, h], in the order of h.
inline void sumHeads(float* target, const Tensor& lines, int64_t row, const float* shares) {
  const int64_t cols = lines.cols, heads = lines.heads, stride = lines.headStride;
  const float* first = lines.at(row);
  for (int64_t i = 0; i < cols; i += kLanes) {
    Vec sum{};
    for (int64_t head = 0; head < heads; ++head) {
      sum = multiplyAdd(splat(shares[head]), loadUpTo(first + head * stride + i, cols - i), sum);
    }
    storeUpTo(target + i, cols - i, sum);
  }
}

inline void applyCombine(Workspace& work, const Tensor& out, const Tensor& outputs, const Tensor& shares) {
  work.forEachLine(out, 4 * outputs.heads,
                   [&](int64_t row, int64_t) { sumHeads(out.at(row), outputs, row, shares.at(row)); });
}

inline void applyDepthMix(Workspace& work, const Tensor& out, const Tensor& sources, const Tensor& query,
                          float epsilon) {
  work.forEachLine(out, 12 * sources.heads, [&](int64_t row, int64_t) {
    float shares[128];
    float best = -INFINITY, total = 0;
    for (int64_t head = 0; head < sources.heads; ++head) {
      const float* source = sources.at(row, head);
      shares[head] = dot(source, query.at(0), out.cols) * inverseRms(source, out.cols, epsilon);
      best = std::max(best, shares[head]);
    }
    for (int64_t head = 0; head < sources.heads; ++head) total += shares[head] = std::exp(shares[head] - best);
    for (int64_t head = 0; head < sources.heads; ++head) shares[head] /= total;
    sumHeads(out.at(row), sources, row, shares);
  });
}
