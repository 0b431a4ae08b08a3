// What every kernel launch needs: error checks, the stream with its scratch memory, and tensors as kernels see them.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <climits>
#include <stdexcept>
#include <string>

#include "backend.h"

namespace deltafin::cuda {

constexpr int kLanes = 32;

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the next launch would report this failure again.
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status));
}

template <typename T>
__host__ __device__ constexpr T divideUp(T value, int divisor) {
  return (value + divisor - 1) / divisor;
}

struct View {
  float* data = nullptr;
  int64_t rows = 0, rowStride = 0, headStride = 0;
  int heads = 0, cols = 0;

  View() = default;
  explicit View(const Tensor& tensor)
      : data(tensor.as<float>()),
        rows(tensor.rows),
        rowStride(tensor.rowStride),
        headStride(tensor.headStride),
        heads(static_cast<int>(tensor.heads)),
        cols(static_cast<int>(tensor.cols)) {
    if (tensor.heads > INT_MAX || tensor.cols > INT_MAX) throw std::runtime_error("a tensor is too wide for CUDA");
  }

  __device__ float* at(int64_t row, int head = 0) const { return data + row * rowStride + head * headStride; }
};

struct Grid {
  int64_t blocks;
  int threads;
  size_t sharedBytes = 0;
};

// Operations run one after another, so each may use all of the scratch. Pass it by value to take a part for a while.
struct Workspace {
  cudaStream_t stream;
  std::byte* scratch;
  size_t scratchBytes;
  int multiprocessors;

  template <typename T>
  T* take(size_t count) {
    const size_t bytes = divideUp(count * sizeof(T), 256) * 256;
    if (bytes > scratchBytes) throw std::runtime_error("an operation is too large for the CUDA backend's scratch");
    scratch += bytes;
    scratchBytes -= bytes;
    return reinterpret_cast<T*>(scratch - bytes);
  }

  template <typename... Parameters, typename... Arguments>
  void launch(void (*kernel)(Parameters...), Grid grid, const Arguments&... arguments) const {
    constexpr size_t kDefaultSharedLimit = 48 << 10;
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel takes at most 4 KB of parameters");
    if (grid.blocks > INT_MAX) throw std::runtime_error("an operation is too large for one CUDA launch");
    if (grid.sharedBytes > kDefaultSharedLimit) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMaxSharedBytes),
            "reserve shared memory");
    }
    kernel<<<static_cast<unsigned>(grid.blocks), grid.threads, grid.sharedBytes, stream>>>(arguments...);
    check(cudaGetLastError(), "launch a kernel");
  }

  // The most that four calls of `take` lose to alignment.
  static constexpr int kAlignmentSlack = 1024;
  // What the smallest supported GPU gives one block.
  static constexpr int kMaxSharedBytes = 99 << 10;
};

}  // namespace deltafin::cuda
