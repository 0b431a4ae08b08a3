// The interface between the backend and Metal's API. host.mm implements it on a Mac, and the tests' emulation on
// Linux, so every other file in this folder is portable C++.
#pragma once

#include <cstdint>

#include "backend.h"

namespace deltafin::metal {

#include "metal/shaders/arguments.h"

// clang-format off
#define DELTAFIN_METAL_KERNELS(KERNEL)                                                                         \
  KERNEL(copyBytes) KERNEL(fillTensor) KERNEL(copyTensor) KERNEL(elementwise) KERNEL(rotatePairs)              \
  KERNEL(combineOutputs) KERNEL(rmsNorm) KERNEL(depthMix) KERNEL(shortConv) KERNEL(deltaScan)                    \
  KERNEL(attendSegments) KERNEL(joinSegments) KERNEL(routeRows) KERNEL(argmaxRows)                             \
  KERNEL(bf16Rows1) KERNEL(bf16Rows4) KERNEL(bf16Rows8) KERNEL(int8Rows1) KERNEL(int8Rows4) KERNEL(int8Rows8)  \
  KERNEL(mxfp4Rows1) KERNEL(mxfp4Rows4) KERNEL(mxfp4Rows8)
// clang-format on

#define DELTAFIN_ENUMERATOR(name) name,
enum class Kernel { DELTAFIN_METAL_KERNELS(DELTAFIN_ENUMERATOR) };
#undef DELTAFIN_ENUMERATOR

constexpr uint32_t kMaxThreads = 256;

// Memory that both the host and the GPU address.
struct Allocation {
  virtual ~Allocation() = default;
  std::byte* data = nullptr;
};

struct Binding {
  const Allocation* allocation;
  size_t offset;  // A multiple of 4.
};

struct Geometry {
  uint32_t x, y, z;  // In threadgroups.
  uint32_t threads;  // Whole SIMD groups, and at most kMaxThreads.
  size_t sharedBytes = 0;
};

enum class Order {
  afterEarlier,
  // May run together with everything since the last launch that waited.
  besideEarlier,
};

struct Launch {
  Kernel kernel;
  Geometry geometry;
  Order order;
  const void* arguments;  // Copied to buffer 0.
  size_t argumentBytes;
  std::vector<Binding> bindings;  // Buffers 1 and up.
};

// One command buffer.
class Commands {
 public:
  virtual ~Commands() = default;
  virtual void encode(const Launch& launch) = 0;
  virtual void commit() = 0;
  virtual bool finished() = 0;
  // Returns why it failed, or nothing.
  virtual std::string wait() = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual BackendInfo info() const = 0;
  virtual DeviceMemory memory() const = 0;
  virtual std::unique_ptr<Allocation> allocate(size_t bytes) = 0;
  virtual std::unique_ptr<Allocation> wrap(std::byte* host, size_t bytes) = 0;
  // Command buffers take effect in the order of their commits.
  virtual std::unique_ptr<Commands> begin() = 0;
};

std::shared_ptr<Device> openDevice(int ordinal);

}  // namespace deltafin::metal
