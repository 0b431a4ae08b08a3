// Activation functions, good to a few units in the last place, and sums over a line. NaN passes through them all.
#pragma once

// e^x = power · (1 + rest), for x from −87 to 88.
struct Exponential {
  Vec power, rest;
};

INLINE Exponential splitExp(Vec x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  const Vec rounded = multiplyAdd(x, splat(1.44269504f), splat(kRounder));
  const Vec n = rounded - kRounder;
  const Vec r = multiplyAdd(n, splat(2.12194440e-4f), multiplyAdd(n, splat(-0.693359375f), x));  // x − n·ln 2
  Vec series = splat(1.0f / 5040);
  series = multiplyAdd(series, r, splat(1.0f / 720));
  series = multiplyAdd(series, r, splat(1.0f / 120));
  series = multiplyAdd(series, r, splat(1.0f / 24));
  series = multiplyAdd(series, r, splat(1.0f / 6));
  series = multiplyAdd(series, r, splat(0.5f));
  return {Vec((Bits(rounded) + 127) << 23), multiplyAdd(series, r * r, r)};
}

INLINE Vec clamp(Vec x, float least, float most) {
  return select(x < least, splat(least), select(x > most, splat(most), x));
}

INLINE Vec exp(Vec x) {
  const Exponential e = splitExp(clamp(x, -87, 88));
  return select(x < -87.0f, Vec{}, select(x > 88.0f, splat(INFINITY), multiplyAdd(e.power, e.rest, e.power)));
}

// tanh is computed through e^2x − 1, which stays accurate near zero.
INLINE Vec tanh(Vec x) {
  const Exponential e = splitExp(clamp(x + x, -20, 20));
  const Vec lessOne = multiplyAdd(e.power, e.rest, e.power - 1.0f);
  return lessOne / (lessOne + 2.0f);
}

INLINE Vec sigmoid(Vec x) { return 1.0f / (1.0f + exp(-x)); }
INLINE Vec silu(Vec x) { return x * sigmoid(x); }

// (1 + tanh(y)) / 2 is the sigmoid of 2y, which keeps its accuracy where the result is tiny.
INLINE Vec geluTanh(Vec x) { return x * sigmoid(1.59576912f * (x + 0.044715f * (x * x * x))); }

// A lane at a time: only the vision projector uses it, once for each token of an image.
INLINE Vec geluErf(Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] *= 0.5f * std::erfc(x[lane] * -0.707106781f);
  return x;
}

INLINE Vec situ(Vec gate, Vec up, SituCaps caps) {
  return caps.gate * tanh(gate / caps.gate) * sigmoid(gate) * (caps.up * tanh(up / caps.up));
}

inline float dot(const float* a, const float* b, int64_t count) {
  Vec sums[4] = {};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    UNROLLED
    for (int j = 0; j < 4; ++j) sums[j] = multiplyAdd(load(a + i + j * kLanes), load(b + i + j * kLanes), sums[j]);
  }
  Vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i < count; i += kLanes) sum = multiplyAdd(loadUpTo(a + i, count - i), loadUpTo(b + i, count - i), sum);
  return sumLanes(sum);
}

inline float inverseRms(const float* x, int64_t count, float epsilon) {
  return 1 / std::sqrt(dot(x, x, count) / static_cast<float>(count) + epsilon);
}

constexpr int64_t divideUp(int64_t count, int64_t size) { return (count + size - 1) / size; }
