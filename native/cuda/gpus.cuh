// Finds the machine's GPUs, and opens one.
#pragma once

#include "cuda/launch.cuh"

namespace deltafin::cuda {

struct OpenGpu {
  ListedGpu listed;
  int multiprocessors;
};

// Throws one line if the GPU cannot run the kernels. Otherwise it is left selected.
OpenGpu openGpu(int ordinal);

// CUDA sends a thread's calls to the GPU that the thread selected last.
cudaError_t selectGpu(int ordinal);

}  // namespace deltafin::cuda
