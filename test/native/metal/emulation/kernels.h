// The shipped kernels, callable from the emulated device.
#pragma once

#include "metal/device.h"

namespace emulation {

struct Call {
  // The arguments, the buffers, any threadgroup memory and the origin, in the order of the kernel's parameters.
  std::vector<void*> pointers;
  uint32_t group[3];
  uint32_t threads;
};

struct CompiledKernel {
  size_t pointers;
  size_t argumentBytes;
  void (*run)(const Call& call, uint32_t thread);
};

const CompiledKernel& compiledKernel(deltafin::metal::Kernel kernel);
// The same kernel, compiled to report its loads and multiply-adds to the survey.
const CompiledKernel& countedKernel(deltafin::metal::Kernel kernel);
void countMultiplyAdd();

}  // namespace emulation
