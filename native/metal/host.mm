// The only file that talks to Metal. It is built with ARC. Node's threads have no autorelease pool, so each call that
// may autorelease opens its own.
#import <Foundation/Foundation.h>
#import <Metal/Metal.h>

#include <iterator>
#include <stdexcept>

#include "metal/device.h"

#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 150000
#define DELTAFIN_HAS_MACOS_15_SDK 1
#endif

namespace deltafin::metal {
namespace {

constexpr char kShaderSource[] =
#include "shaders.inc"
    ;

// Metal packs small buffers together, and promises no alignment for them.
constexpr size_t kPageBytes = 16384;

std::string textOf(NSString* text) { return text.UTF8String ? text.UTF8String : "no reason given"; }

[[noreturn]] void fail(const std::string& what, NSError* error) {
  throw std::runtime_error(what + ": " + textOf(error.localizedDescription));
}

struct MetalAllocation final : Allocation {
  explicit MetalAllocation(id<MTLBuffer> buffer) : buffer(buffer) { data = static_cast<std::byte*>(buffer.contents); }

  ~MetalAllocation() override {
    @autoreleasepool {
      buffer = nil;
    }
  }

  id<MTLBuffer> buffer;
};

id<MTLBuffer> bufferOf(const Allocation& allocation) { return static_cast<const MetalAllocation&>(allocation).buffer; }

#ifdef DELTAFIN_HAS_MACOS_15_SDK
// It holds an MTLResidencySet as a plain id, since that type may be named only under a check for macOS 15.
class MetalResidencySet final : public ResidencySet {
 public:
  explicit MetalResidencySet(id set) : set_(set) {}

  void add(const Allocation& allocation) override { update(bufferOf(allocation), true); }
  void remove(const Allocation& allocation) override { update(bufferOf(allocation), false); }

  void request() override {
    if (@available(macOS 15.0, *)) {
      @autoreleasepool {
        id<MTLResidencySet> set = set_;
        [set requestResidency];
      }
    }
  }

 private:
  void update(id<MTLBuffer> buffer, bool resident) {
    if (@available(macOS 15.0, *)) {
      @autoreleasepool {
        id<MTLResidencySet> set = set_;
        if (resident) {
          [set addAllocation:buffer];
        } else {
          [set removeAllocation:buffer];
        }
        [set commit];
      }
    }
  }

  id set_;
};
#endif

// One concurrent compute pass, with a barrier before each launch that waits. Between command buffers, Metal's own
// hazard tracking keeps the order.
class MetalCommands final : public Commands {
 public:
  MetalCommands(id<MTLCommandQueue> queue, NSArray<id<MTLComputePipelineState>>* pipelines) : pipelines_(pipelines) {
    @autoreleasepool {
      commands_ = [queue commandBuffer];
      encoder_ = [commands_ computeCommandEncoderWithDispatchType:MTLDispatchTypeConcurrent];
    }
    if (!encoder_) throw std::runtime_error("Metal could not start a command buffer");
  }

  ~MetalCommands() override {
    @autoreleasepool {
      [encoder_ endEncoding];  // Metal aborts if an open encoder is released.
      encoder_ = nil;
      commands_ = nil;
    }
  }

  void encode(const Launch& launch) override {
    @autoreleasepool {
      const Geometry& geometry = launch.geometry;
      if (launch.order == Order::afterEarlier) [encoder_ memoryBarrierWithScope:MTLBarrierScopeBuffers];
      [encoder_ setComputePipelineState:pipelines_[static_cast<NSUInteger>(launch.kernel)]];
      [encoder_ setBytes:launch.arguments length:launch.argumentBytes atIndex:0];
      [encoder_ setBytes:&launch.origin length:sizeof(GridOrigin) atIndex:ORIGIN_BUFFER];
      NSUInteger index = 1;
      for (const Binding& binding : launch.bindings) {
        [encoder_ setBuffer:bufferOf(*binding.allocation) offset:binding.offset atIndex:index++];
      }
      [encoder_ setThreadgroupMemoryLength:geometry.sharedBytes atIndex:0];
      [encoder_ dispatchThreadgroups:MTLSizeMake(geometry.x, geometry.y, geometry.z)
               threadsPerThreadgroup:MTLSizeMake(geometry.threads, 1, 1)];
    }
  }

  void commit() override {
    @autoreleasepool {
      [encoder_ endEncoding];
      encoder_ = nil;
      [commands_ commit];
    }
  }

  bool finished() override { return commands_.status >= MTLCommandBufferStatusCompleted; }

  std::string wait() override {
    @autoreleasepool {
      [commands_ waitUntilCompleted];
      return commands_.status == MTLCommandBufferStatusError ? textOf(commands_.error.localizedDescription) : "";
    }
  }

 private:
  NSArray<id<MTLComputePipelineState>>* pipelines_;
  id<MTLCommandBuffer> commands_;
  id<MTLComputeCommandEncoder> encoder_;
};

id<MTLLibrary> compileShaders(id<MTLDevice> device, KernelSet kernels) {
  // The plain set leaves the tuned kernels' source out, in case that is what failed to compile.
  const std::string source =
      std::string(kernels == KernelSet::plain ? "#define PLAIN_KERNELS_ONLY\n" : "") + kShaderSource;
  MTLCompileOptions* options = [MTLCompileOptions new];
  options.languageVersion = MTLLanguageVersion3_0;
  options.fastMathEnabled = NO;
#ifdef DELTAFIN_HAS_MACOS_15_SDK
  if (@available(macOS 15.0, *)) {
    options.mathMode = MTLMathModeSafe;
    options.mathFloatingPointFunctions = MTLMathFloatingPointFunctionsPrecise;
  }
#endif
  NSError* error = nil;
  id<MTLLibrary> library = [device newLibraryWithSource:[NSString stringWithUTF8String:source.c_str()]
                                                options:options
                                                  error:&error];
  if (!library) fail("the Metal shaders did not compile", error);
  return library;
}

id<MTLComputePipelineState> buildPipeline(id<MTLDevice> device, id<MTLLibrary> library, Kernel kernel) {
  const std::string name = kKernelNames[static_cast<size_t>(kernel)];
  const uint32_t threads = maxThreadsOf(kernel);
  MTLComputePipelineDescriptor* descriptor = [MTLComputePipelineDescriptor new];
  descriptor.computeFunction = [library newFunctionWithName:[NSString stringWithUTF8String:name.c_str()]];
  if (!descriptor.computeFunction) throw std::runtime_error("the Metal shaders have no kernel " + name);
  descriptor.maxTotalThreadsPerThreadgroup = threads;
  descriptor.threadGroupSizeIsMultipleOfThreadExecutionWidth = YES;
  NSError* error = nil;
  id<MTLComputePipelineState> pipeline = [device newComputePipelineStateWithDescriptor:descriptor
                                                                               options:MTLPipelineOptionNone
                                                                            reflection:nil
                                                                                 error:&error];
  if (!pipeline) fail("Metal could not build the kernel " + name, error);
  if (pipeline.threadExecutionWidth != kSimdWidth || pipeline.maxTotalThreadsPerThreadgroup < threads) {
    throw std::runtime_error("this GPU cannot run the kernel " + name + " in SIMD groups of 32 and threadgroups of " +
                             std::to_string(threads));
  }
  return pipeline;
}

class MetalDevice final : public Device {
 public:
  explicit MetalDevice(id<MTLDevice> device)
      : device_(device), queue_([device newCommandQueue]), name_(textOf(device.name)) {
    if (!queue_) throw std::runtime_error("Metal could not make a command queue");
  }

  std::string name() const override { return name_; }
  bool isApple7OrLater() const override { return [device_ supportsFamily:MTLGPUFamilyApple7]; }
  size_t maxBufferBytes() const override { return device_.maxBufferLength; }

  void load(KernelSet kernels) override {
    @autoreleasepool {
      id<MTLLibrary> library = compileShaders(device_, kernels);
      for (size_t index = 0; index < std::size(kKernelNames); ++index) {
        const Kernel kernel = static_cast<Kernel>(index);
        if (kernels == KernelSet::plain && isTuned(kernel)) break;
        [pipelines_ addObject:buildPipeline(device_, library, kernel)];
      }
    }
  }

  DeviceMemory memory() const override {
    const size_t total = device_.recommendedMaxWorkingSetSize;
    const size_t used = device_.currentAllocatedSize;
    return {used < total ? total - used : 0, total};
  }

  std::unique_ptr<Allocation> allocate(size_t bytes) override {
    @autoreleasepool {
      const size_t length = bytes < kPageBytes ? kPageBytes : bytes;
      return adopt([device_ newBufferWithLength:length options:MTLResourceStorageModeShared], "allocate", bytes);
    }
  }

  std::unique_ptr<Allocation> wrap(std::byte* host, size_t bytes) override {
    @autoreleasepool {
      return adopt([device_ newBufferWithBytesNoCopy:host
                                              length:bytes
                                             options:MTLResourceStorageModeShared
                                         deallocator:nil],
                   "wrap", bytes);
    }
  }

  std::unique_ptr<ResidencySet> newResidencySet() override {
#ifdef DELTAFIN_HAS_MACOS_15_SDK
    if (@available(macOS 15.0, *)) {
      @autoreleasepool {
        id<MTLResidencySet> set = [device_ newResidencySetWithDescriptor:[MTLResidencySetDescriptor new] error:nil];
        if (!set) return nullptr;
        [queue_ addResidencySet:set];
        return std::make_unique<MetalResidencySet>(set);
      }
    }
#endif
    return nullptr;
  }

  std::unique_ptr<Commands> begin() override { return std::make_unique<MetalCommands>(queue_, pipelines_); }

 private:
  std::unique_ptr<Allocation> adopt(id<MTLBuffer> buffer, const std::string& verb, size_t bytes) {
    if (!buffer) throw std::runtime_error("Metal could not " + verb + " " + std::to_string(bytes) + " bytes");
    return std::make_unique<MetalAllocation>(buffer);
  }

  id<MTLDevice> device_;
  id<MTLCommandQueue> queue_;
  std::string name_;
  NSMutableArray<id<MTLComputePipelineState>>* pipelines_ = [NSMutableArray new];
};

}  // namespace

std::shared_ptr<Device> openDevice(int ordinal) {
  @autoreleasepool {
    // Unlike the default device, this list needs no window server, so it works over SSH.
    NSArray<id<MTLDevice>>* devices = MTLCopyAllDevices();
    if (ordinal < 0 || NSUInteger(ordinal) >= devices.count) throw std::runtime_error("no Metal device was found");
    id<MTLDevice> device = devices[NSUInteger(ordinal)];
    if (!device.hasUnifiedMemory) throw std::runtime_error("no Metal device with unified memory was found");
    return std::make_shared<MetalDevice>(device);
  }
}

}  // namespace deltafin::metal
