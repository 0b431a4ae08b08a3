// Stands in for host.mm. It takes every liberty that Metal may take, so that a missing wait or barrier gives a wrong
// answer: work runs only when someone waits or asks twice, concurrent launches run last first, and new memory holds
// NaN.
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <set>
#include <stdexcept>

#include "kernels.h"
#include "threads.h"

namespace deltafin::metal {
namespace {

constexpr size_t kMaxBufferBytes = size_t(1) << 32;
constexpr size_t kMaxSharedBytes = 32768;
constexpr size_t kSharedGuardBytes = 64;
constexpr int kPoison = 0xff;

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

struct Ledger {
  std::set<uint64_t> live;
  uint64_t issued = 0;
  size_t bytes = 0;
};

struct EmulatedAllocation final : Allocation {
  EmulatedAllocation(Ledger& ledger, std::byte* memory, size_t bytes, bool owned)
      : ledger(ledger), id(++ledger.issued), bytes(bytes), owned(owned) {
    data = memory;
    ledger.live.insert(id);
    ledger.bytes += bytes;
  }

  ~EmulatedAllocation() override {
    ledger.live.erase(id);
    ledger.bytes -= bytes;
    if (owned) std::free(data);
  }

  Ledger& ledger;
  uint64_t id;
  size_t bytes;
  bool owned;
};

struct Recorded {
  const emulation::CompiledKernel* kernel;
  Geometry geometry;
  std::vector<uint64_t> arguments;
  std::vector<void*> buffers;
  std::vector<uint64_t> allocations;
};

Recorded record(const Launch& launch) {
  const Geometry& geometry = launch.geometry;
  Recorded recorded{&emulation::compiledKernel(launch.kernel), geometry, {}, {}, {}};
  require(geometry.x > 0 && geometry.y > 0 && geometry.z > 0, "the grid is empty");
  require(geometry.threads > 0 && geometry.threads <= kMaxThreads && geometry.threads % kSimdWidth == 0,
          "the threadgroup has a bad size");
  require(geometry.sharedBytes % 16 == 0 && geometry.sharedBytes <= kMaxSharedBytes,
          "the threadgroup memory has a bad size");
  require(launch.argumentBytes == recorded.kernel->argumentBytes, "the arguments are not the kernel's");
  require(1 + launch.bindings.size() + (geometry.sharedBytes > 0) == recorded.kernel->pointers,
          "the bindings are not the kernel's");
  recorded.arguments.resize(launch.argumentBytes / 8 + 1);
  std::memcpy(recorded.arguments.data(), launch.arguments, launch.argumentBytes);
  for (const Binding& binding : launch.bindings) {
    const auto& allocation = static_cast<const EmulatedAllocation&>(*binding.allocation);
    require(binding.offset % 4 == 0 && binding.offset < allocation.bytes, "a buffer is bound at a bad offset");
    recorded.buffers.push_back(allocation.data + binding.offset);
    recorded.allocations.push_back(allocation.id);
  }
  return recorded;
}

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

void execute(Recorded& launch, bool backwards) {
  [[maybe_unused]] const FlushToZero flush;
  const Geometry& geometry = launch.geometry;
  std::vector<unsigned char> shared(geometry.sharedBytes + kSharedGuardBytes);
  emulation::Call call{{launch.arguments.data()}, {}, geometry.threads};
  call.pointers.insert(call.pointers.end(), launch.buffers.begin(), launch.buffers.end());
  call.pointers.push_back(shared.data());
  const std::function<void(uint32_t)> body = [&](uint32_t thread) { launch.kernel->run(call, thread); };

  const uint64_t groups = uint64_t(geometry.x) * geometry.y * geometry.z;
  for (uint64_t i = 0; i < groups; ++i) {
    const uint64_t group = backwards ? groups - 1 - i : i;
    call.group[0] = group % geometry.x;
    call.group[1] = group / geometry.x % geometry.y;
    call.group[2] = group / geometry.x / geometry.y;
    std::memset(shared.data(), kPoison, shared.size());
    emulation::runThreadgroup(geometry.threads, backwards != (i % 2 == 1), body);
    for (size_t at = geometry.sharedBytes; at < shared.size(); ++at) {
      require(shared[at] == kPoison, "a kernel wrote past its threadgroup memory");
    }
  }
}

class EmulatedCommands final : public Commands {
 public:
  EmulatedCommands(const Ledger& ledger, bool fails) : ledger_(ledger), fails_(fails) {}

  void encode(const Launch& launch) override {
    require(!committed_, "a committed command buffer was encoded into");
    if (waves_.empty() || launch.order == Order::afterEarlier) waves_.emplace_back();
    waves_.back().push_back(record(launch));
  }

  void commit() override { committed_ = true; }
  bool finished() override { return committed_ && ++polls_ > 1; }

  std::string wait() override {
    try {
      require(committed_, "an uncommitted command buffer was waited for");
      require(!fails_, "emulated fault");
      for (auto& wave : waves_) {
        for (auto launch = wave.rbegin(); launch != wave.rend(); ++launch) run(*launch);
      }
      return "";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

 private:
  void run(Recorded& launch) {
    static thread_local bool backwards = false;
    for (uint64_t id : launch.allocations) require(ledger_.live.count(id), "a buffer was freed while in use");
    execute(launch, backwards = !backwards);
  }

  const Ledger& ledger_;
  bool fails_;
  std::vector<std::vector<Recorded>> waves_;
  bool committed_ = false;
  int polls_ = 0;
};

class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(int failures) : failures_(failures) {}

  BackendInfo info() const override { return {"Emulated Metal", true, kMaxBufferBytes}; }

  DeviceMemory memory() const override {
    const size_t total = size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 4 * 3;
    return {ledger_.bytes < total ? total - ledger_.bytes : 0, total};
  }

  std::unique_ptr<Allocation> allocate(size_t bytes) override {
    void* memory = nullptr;
    require(bytes <= kMaxBufferBytes && posix_memalign(&memory, 256, bytes) == 0, "Metal could not allocate");
    std::memset(memory, kPoison, bytes);
    return std::make_unique<EmulatedAllocation>(ledger_, static_cast<std::byte*>(memory), bytes, true);
  }

  std::unique_ptr<Allocation> wrap(std::byte* host, size_t bytes) override {
    require(reinterpret_cast<uintptr_t>(host) % 16384 == 0 && bytes % 16384 == 0, "Metal wraps only whole pages");
    return std::make_unique<EmulatedAllocation>(ledger_, host, bytes, false);
  }

  std::unique_ptr<Commands> begin() override {
    return std::make_unique<EmulatedCommands>(ledger_, ++begun_ <= failures_);
  }

 private:
  Ledger ledger_;
  int64_t failures_, begun_ = 0;
};

}  // namespace

// On device n, the first n command buffers fail.
std::shared_ptr<Device> openDevice(int ordinal) { return std::make_shared<EmulatedDevice>(ordinal); }

}  // namespace deltafin::metal
