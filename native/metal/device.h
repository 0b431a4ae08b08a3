// The interface between the backend and Metal's API. host.mm implements it on a Mac, and the tests' emulation on
// Linux, so every other file in this folder is portable C++.
#pragma once

#include <cstdint>

#include "backend.h"
#include "metal/work.h"

namespace deltafin::metal {

#include "metal/shaders/arguments.h"

// clang-format off
#define DELTAFIN_PLAIN_KERNELS(KERNEL)                                                                         \
  KERNEL(copyBytes) KERNEL(fillTensor) KERNEL(copyTensor) KERNEL(elementwise) KERNEL(rotatePairs)              \
  KERNEL(combineOutputs) KERNEL(rmsNorm) KERNEL(depthMix) KERNEL(shortConv) KERNEL(deltaScan)                  \
  KERNEL(attendSegments) KERNEL(joinSegments) KERNEL(routeRows) KERNEL(argmaxRows)                             \
  KERNEL(layerNorm) KERNEL(scoreKeys) KERNEL(keepBestKeys) KERNEL(gatherRows)                                  \
  KERNEL(bf16Rows1) KERNEL(bf16Rows4) KERNEL(bf16Rows8) KERNEL(int8Rows1) KERNEL(int8Rows4) KERNEL(int8Rows8)  \
  KERNEL(packedRows1) KERNEL(packedRows4) KERNEL(packedRows8) KERNEL(mxfp4Rows1) KERNEL(mxfp4Rows4) KERNEL(mxfp4Rows8)
#define DELTAFIN_TUNED_KERNELS(KERNEL) \
  KERNEL(bf16Tiled) KERNEL(int8Tiled) KERNEL(packedTiled) KERNEL(mxfp4Tiled) KERNEL(unpackPanel) KERNEL(attendTiled)
#define DELTAFIN_METAL_KERNELS(KERNEL) DELTAFIN_PLAIN_KERNELS(KERNEL) DELTAFIN_TUNED_KERNELS(KERNEL)
// clang-format on

#define DELTAFIN_ENUMERATOR(name) name,
enum class Kernel { DELTAFIN_METAL_KERNELS(DELTAFIN_ENUMERATOR) };
#undef DELTAFIN_ENUMERATOR

#define DELTAFIN_NAME(name) #name,
constexpr const char* kKernelNames[] = {DELTAFIN_METAL_KERNELS(DELTAFIN_NAME)};
#undef DELTAFIN_NAME

// `plain` can compute everything. `tuned` adds faster kernels for wide products and attention, with the same results.
enum class KernelSet { plain, tuned };

constexpr bool isTuned(Kernel kernel) { return kernel >= Kernel::bf16Tiled; }

constexpr uint32_t kPlainThreads = 256;
constexpr uint32_t kTunedThreads = 384;
constexpr uint32_t maxThreadsOf(Kernel kernel) { return isTuned(kernel) ? kTunedThreads : kPlainThreads; }

// The threadgroup memory of every Apple GPU from Apple4 on.
constexpr size_t kMaxSharedBytes = 32768;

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
  uint32_t x, y, z;   // In threadgroups.
  uint32_t threads;   // Whole SIMD groups, and at most the kernel's maxThreadsOf.
  Work workPerGroup;  // An upper bound.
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
  GridOrigin origin;  // Copied to buffer ORIGIN_BUFFER.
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

// Buffers that Metal keeps wired together. It is attached to the device's command queue.
class ResidencySet {
 public:
  virtual ~ResidencySet() = default;
  virtual void add(const Allocation& allocation) = 0;
  virtual void remove(const Allocation& allocation) = 0;
  virtual void request() = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual std::string name() const = 0;
  virtual bool isApple7OrLater() const = 0;
  virtual size_t maxBufferBytes() const = 0;
  virtual Work maxCommandBufferWork() const { return kMaxCommandBufferWork; }
  // Compiles the kernels, once, before any launch.
  virtual void load(KernelSet kernels) = 0;
  // Its total is Metal's recommended working set.
  virtual DeviceMemory memory() const = 0;
  virtual std::unique_ptr<Allocation> allocate(size_t bytes) = 0;
  virtual std::unique_ptr<Allocation> wrap(std::byte* host, size_t bytes) = 0;
  // Null where the system has no residency sets.
  virtual std::unique_ptr<ResidencySet> newResidencySet() = 0;
  // Command buffers take effect in the order of their commits.
  virtual std::unique_ptr<Commands> begin() = 0;
};

std::shared_ptr<Device> openDevice(int ordinal);

}  // namespace deltafin::metal
