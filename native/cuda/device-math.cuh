// Device helpers that several kernels share: activations, fixed-order reductions and copies into shared memory.
#pragma once

#include "cuda/launch.cuh"

namespace deltafin::cuda {

constexpr unsigned kAllLanes = 0xffffffffu;

__device__ inline int laneIndex() { return threadIdx.x % kLanes; }
__device__ inline int warpIndex() { return threadIdx.x / kLanes; }
__device__ inline int64_t globalThread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

__device__ inline float situ(float gate, float up, SituCaps caps) {
  return caps.gate * tanhf(gate / caps.gate) * sigmoid(gate) * (caps.up * tanhf(up / caps.up));
}

// Over each run of `kWidth` lanes. Every lane gets the same bits.
template <int kWidth = kLanes>
__device__ float warpSum(float value) {
#pragma unroll
  for (int distance = kWidth / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

__device__ inline float warpMax(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The unit in which the L2 cache is filled.
constexpr int kSectorBytes = 32;

__device__ inline void prefetchSector(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// Starts a copy of 16 bytes, or of zeros when the source is not `present`.
__device__ inline void copyAsync(void* shared, const void* global, bool present = true) {
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(global),
               "r"(present ? 16 : 0)
               : "memory");
}

__device__ inline void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once the whole block can see all but the last `kPending` groups of copies.
template <int kPending>
__device__ void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

}  // namespace deltafin::cuda
