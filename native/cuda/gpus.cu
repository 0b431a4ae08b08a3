// What the driver says of each GPU, and the checks that one must pass to be opened.
#include <cstdio>

#include "cuda/gpus.cuh"
#include "cuda/versions.h"

namespace deltafin {
namespace cuda {
namespace {

constexpr int kOldestMajor = 8;

int driverVersion() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

void refuseIf(const std::string& problem) {
  if (!problem.empty()) throw std::runtime_error(problem);
}

int architectureOf(const cudaDeviceProp& device) { return 10 * device.major + device.minor; }

__global__ void emptyKernel() {}

// Kernels load at their first launch, so without this a driver that cannot run them would fail in the middle of a pass.
void requireKernels(const cudaDeviceProp& device) {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, emptyKernel);
  refuseIf(kernelProblem(status, driverVersion(), CUDART_VERSION, device.name, architectureOf(device)));
  check(status, "load its kernels");
}

// As nvidia-smi writes it.
std::string uuidText(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < 16; i++) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(uuid.bytes[i]));
    text += digits;
  }
  return text;
}

cudaDeviceProp propertiesOf(int ordinal) {
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, ordinal), "describe the GPU");
  return device;
}

ListedGpu describe(int ordinal, const cudaDeviceProp& device) {
  const std::string name = device.name;
  return {ordinal,
          name,
          uuidText(device.uuid),
          "sm_" + std::to_string(architectureOf(device)),
          device.totalGlobalMem,
          device.integrated != 0,
          device.major < kOldestMajor ? name + " has no BF16 tensor cores; CUDA needs compute capability 8.0" : ""};
}

}  // namespace

OpenGpu openGpu(int ordinal) {
  refuseIf(driverProblem(driverVersion(), CUDART_VERSION));
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) throw std::runtime_error("no NVIDIA GPU was found");
  check(status, "start");
  if (ordinal < 0 || ordinal >= count) {
    throw std::runtime_error("there is no NVIDIA GPU " + std::to_string(ordinal) + "; this machine has " +
                             std::to_string(count) + ", numbered from 0");
  }
  const cudaDeviceProp device = propertiesOf(ordinal);
  const ListedGpu listed = describe(ordinal, device);
  refuseIf(listed.problem);
  check(selectGpu(ordinal), "open the GPU");
  requireKernels(device);
  return {listed, device.multiProcessorCount};
}

cudaError_t selectGpu(int ordinal) {
  static thread_local int selected = -1;  // Every call to a backend comes here, and this is cheaper than the driver.
  if (ordinal == selected) return cudaSuccess;
  const cudaError_t status = cudaSetDevice(ordinal);
  selected = status == cudaSuccess ? ordinal : -1;
  return status;
}

}  // namespace cuda

std::vector<ListedGpu> listGpus() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) {
    cudaGetLastError();
    return {};
  }
  std::vector<ListedGpu> gpus;
  for (int ordinal = 0; ordinal < count; ordinal++)
    gpus.push_back(cuda::describe(ordinal, cuda::propertiesOf(ordinal)));
  return gpus;
}

}  // namespace deltafin
