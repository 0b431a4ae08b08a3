// What lets one decoder compile for the host and for CUDA, so that the host's tests and sanitizers cover both.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HOST_DEVICE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define UNROLLED_ON_DEVICE _Pragma("unroll")
#define ROLLED_ON_DEVICE _Pragma("unroll 1")
#else
#define UNROLLED_ON_DEVICE
#define ROLLED_ON_DEVICE
#endif

namespace deltafin::packing {

// Packed bytes are a whole number of these, and on a device they start at a multiple of 16 bytes.
struct alignas(16) Quad {
  uint32_t words[4];
};

// On a device `source` is aligned as a T is, and on the host it may lie anywhere.
template <typename T>
HOST_DEVICE T loadFrom(const uint8_t* source) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(source);
#else
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
#endif
}

template <typename T>
HOST_DEVICE void storeTo(uint8_t* target, const T& value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<T*>(target) = value;
#else
  std::memcpy(target, &value, sizeof value);
#endif
}

template <typename T>
HOST_DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

HOST_DEVICE constexpr size_t roundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

HOST_DEVICE constexpr uint32_t rotateLeft(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

}  // namespace deltafin::packing
