// The vector type that all kernels are written over. The including file has defined kLanes.
#pragma once

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));

template <typename Vector>
INLINE Vector loadAs(const void* source) {
  Vector result;
  std::memcpy(&result, source, sizeof result);
  return result;
}

INLINE Vec load(const float* source) { return loadAs<Vec>(source); }
INLINE void store(float* target, Vec value) { std::memcpy(target, &value, sizeof value); }

// The tail of a line goes through the same arithmetic as its body, with zeros in the spare lanes.
INLINE Vec loadUpTo(const float* source, int64_t count) {
  if (count >= kLanes) return load(source);
  float padded[kLanes] = {};
  std::memcpy(padded, source, count * sizeof(float));
  return load(padded);
}

INLINE void storeUpTo(float* target, int64_t count, Vec value) {
  if (count >= kLanes) return store(target, value);
  float padded[kLanes];
  store(padded, value);
  std::memcpy(target, padded, count * sizeof(float));
}

// The compiler drops a subtraction of zero, but not an addition, which would change −0.
INLINE Vec splat(float value) { return value - Vec{}; }

INLINE Vec select(Ints mask, Vec chosen, Vec otherwise) {
  return Vec((mask & Ints(chosen)) | (~mask & Ints(otherwise)));
}

// Adds the upper half to the lower until one lane is left.
INLINE float sumLanes(Vec value) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  std::memcpy(quads, &value, sizeof value);
  for (int half = kLanes / 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) quads[i] += quads[i + half];
  }
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Each lane holds two BF16 values. This takes the first or the second.
INLINE Vec widenBf16(Bits pairs, int which) { return Vec(which == 0 ? pairs << 16 : pairs & 0xffff0000u); }
