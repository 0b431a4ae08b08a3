// How much work a launch does, and how much one command buffer may hold. macOS ends a command buffer that keeps the GPU
// from the display for too long; a single product of 0.07 TFLOP has been enough on an M1 Max.
#pragma once

namespace deltafin::metal {

struct Work {
  // Two for each multiply-add.
  double flops = 0;
  // What the threads load from device memory, however much of it a cache serves.
  double loadedBytes = 0;

  Work operator+(Work other) const { return {flops + other.flops, loadedBytes + other.loadedBytes}; }
  Work operator*(double count) const { return {flops * count, loadedBytes * count}; }
  bool exceeds(Work limit) const { return flops > limit.flops || loadedBytes > limit.loadedBytes; }
};

constexpr Work kMaxCommandBufferWork{0.03e12, 10e9};

}  // namespace deltafin::metal
