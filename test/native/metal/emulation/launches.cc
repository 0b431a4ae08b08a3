// Validates launches, and runs their threadgroups in changing orders with poisoned threadgroup memory.
#include <cstring>

#include "launches.h"
#include "threads.h"

namespace emulation {
namespace {

using namespace deltafin::metal;

constexpr size_t kSharedGuardBytes = 64;

// Apple's GPUs take subnormal floats for zero.
class FlushToZero {
#ifdef __x86_64__
 public:
  FlushToZero() { __builtin_ia32_ldmxcsr(earlier_ | 0x8040); }
  ~FlushToZero() { __builtin_ia32_ldmxcsr(earlier_); }

 private:
  unsigned earlier_ = __builtin_ia32_stmxcsr();
#endif
};

// `groupAt(i)` is the number of the i-th threadgroup to run.
template <typename GroupAt>
void runGroups(RecordedLaunch& launch, const CompiledKernel& kernel, uint64_t count, bool backwards, GroupAt groupAt) {
  [[maybe_unused]] const FlushToZero flush;
  const Geometry& geometry = launch.geometry;
  std::vector<unsigned char> shared(geometry.sharedBytes + kSharedGuardBytes);
  Call call{{launch.arguments.data()}, {}, geometry.threads};
  call.pointers.insert(call.pointers.end(), launch.buffers.begin(), launch.buffers.end());
  if (geometry.sharedBytes > 0) call.pointers.push_back(shared.data());
  call.pointers.push_back(&launch.origin);
  const std::function<void(uint32_t)> body = [&](uint32_t thread) { kernel.run(call, thread); };

  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t group = groupAt(i);
    call.group[0] = group % geometry.x;
    call.group[1] = group / geometry.x % geometry.y;
    call.group[2] = group / geometry.x / geometry.y;
    std::memset(shared.data(), kPoison, shared.size());
    runThreadgroup(geometry.threads, backwards != (i % 2 == 1), body);
    for (size_t at = geometry.sharedBytes; at < shared.size(); ++at) {
      require(shared[at] == kPoison, "a kernel wrote past its threadgroup memory");
    }
  }
}

}  // namespace

RecordedLaunch record(const Launch& launch) {
  const Geometry& geometry = launch.geometry;
  const CompiledKernel& kernel = compiledKernel(launch.kernel);
  require(geometry.x > 0 && geometry.y > 0 && geometry.z > 0, "the grid is empty");
  require(geometry.threads > 0 && geometry.threads <= maxThreadsOf(launch.kernel) && geometry.threads % kSimdWidth == 0,
          "the threadgroup has a bad size");
  require(geometry.sharedBytes % 16 == 0 && geometry.sharedBytes <= kMaxSharedBytes,
          "the threadgroup memory has a bad size");
  require(launch.argumentBytes == kernel.argumentBytes, "the arguments are not the kernel's");
  // Every kernel also takes its arguments and its origin.
  require(2 + launch.bindings.size() + (geometry.sharedBytes > 0) == kernel.pointers,
          "the bindings are not the kernel's");
  RecordedLaunch recorded{launch.kernel, geometry, launch.origin, {}, {}};
  recorded.arguments.resize(launch.argumentBytes / 8 + 1);
  std::memcpy(recorded.arguments.data(), launch.arguments, launch.argumentBytes);
  for (const Binding& binding : launch.bindings) recorded.buffers.push_back(binding.allocation->data + binding.offset);
  return recorded;
}

void runAllGroups(RecordedLaunch& launch) {
  static thread_local bool backwards = false;
  backwards = !backwards;
  const uint64_t count = launch.groups();
  runGroups(launch, compiledKernel(launch.kernel), count, backwards,
            [&](uint64_t i) { return backwards ? count - 1 - i : i; });
}

void runCountedGroups(RecordedLaunch& launch, const std::vector<uint64_t>& groups) {
  runGroups(launch, countedKernel(launch.kernel), groups.size(), false, [&](uint64_t i) { return groups[i]; });
}

}  // namespace emulation
