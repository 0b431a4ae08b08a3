// Stands in for host.mm. It takes every liberty that Metal may take, so that a missing wait or barrier gives a wrong
// answer: work runs only when someone waits or asks twice, concurrent launches run last first, and new memory holds
// NaN. EMULATED_METAL_FAULT names a fault for it to have, and survey.h describes its other mode.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "launches.h"

namespace deltafin::metal {
namespace {

using namespace emulation;

constexpr size_t kMaxBufferBytes = size_t(1) << 32;
constexpr size_t kSurveyWorkingSetBytes = 103'000'000'000;
constexpr size_t kMaxResidencySets = 32;

// What the parts of one device share.
struct State {
  std::string fault;
  std::unique_ptr<Survey> survey = Survey::fromEnvironment();
  KernelSet kernels = KernelSet::plain;
  // For each live allocation, whether it is in a residency set.
  std::map<uint64_t, bool> isResident;
  uint64_t allocations = 0;
  size_t allocatedBytes = 0;
};

struct EmulatedAllocation final : Allocation {
  enum class Kind { wrapped, heap, reserved };

  EmulatedAllocation(State& state, void* memory, size_t bytes, Kind kind)
      : state(state), id(++state.allocations), bytes(bytes), kind(kind) {
    data = static_cast<std::byte*>(memory);
    state.isResident[id] = false;
    state.allocatedBytes += bytes;
  }

  ~EmulatedAllocation() override {
    // On a Mac the set would keep the buffer alive, and leak it.
    if (state.isResident[id]) std::abort();
    state.isResident.erase(id);
    state.allocatedBytes -= bytes;
    if (kind == Kind::heap) std::free(data);
    if (kind == Kind::reserved) munmap(data, bytes);
  }

  State& state;
  uint64_t id;
  size_t bytes;
  Kind kind;
};

const EmulatedAllocation& emulated(const Allocation& allocation) {
  return static_cast<const EmulatedAllocation&>(allocation);
}

class EmulatedResidencySet final : public ResidencySet {
 public:
  EmulatedResidencySet(State& state, size_t number) : state_(state), number_(number) {}

  void add(const Allocation& allocation) override {
    state_.isResident[emulated(allocation).id] = true;
    bytes_ += emulated(allocation).bytes;
  }

  void remove(const Allocation& allocation) override {
    state_.isResident[emulated(allocation).id] = false;
    bytes_ -= emulated(allocation).bytes;
  }

  void request() override {
    if (state_.survey) state_.survey->logResidencyRequest(number_, bytes_);
  }

 private:
  State& state_;
  size_t number_, bytes_ = 0;
};

class EmulatedCommands final : public Commands {
 public:
  EmulatedCommands(const State& state, int64_t number, bool fails) : state_(state), number_(number), fails_(fails) {}

  void encode(const Launch& launch) override {
    require(!committed_, "a committed command buffer was encoded into");
    require(!isTuned(launch.kernel) || state_.kernels == KernelSet::tuned, "the kernel was not loaded");
    Encoded encoded{record(launch), {}, {}};
    for (const Binding& binding : launch.bindings) {
      const EmulatedAllocation& allocation = emulated(*binding.allocation);
      require(binding.offset % 4 == 0 && binding.offset < allocation.bytes, "a buffer is bound at a bad offset");
      require(state_.isResident.at(allocation.id) || state_.fault == "no residency sets", "a buffer is not resident");
      encoded.allocations.push_back(allocation.id);
      encoded.memory.push_back({allocation.data, allocation.data + allocation.bytes});
    }
    if (waves_.empty() || launch.order == Order::afterEarlier) waves_.emplace_back();
    waves_.back().push_back(std::move(encoded));
  }

  void commit() override { committed_ = true; }
  bool finished() override { return committed_ && ++polls_ > 1; }

  std::string wait() override {
    try {
      require(committed_, "an uncommitted command buffer was waited for");
      require(!fails_, "emulated fault");
      for (auto& wave : waves_) {
        for (auto encoded = wave.rbegin(); encoded != wave.rend(); ++encoded) run(*encoded);
      }
      return "";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

 private:
  struct Encoded {
    RecordedLaunch launch;
    std::vector<uint64_t> allocations;
    std::vector<ByteRange> memory;
  };

  void run(Encoded& encoded) {
    RecordedLaunch& launch = encoded.launch;
    for (uint64_t id : encoded.allocations) require(state_.isResident.count(id), "a buffer was freed while in use");
    if (state_.fault == "tuned kernels do nothing" && isTuned(launch.kernel)) return;
    if (!state_.survey) return runAllGroups(launch);
    const std::vector<uint64_t> sample = state_.survey->sampleOf(launch.groups());
    state_.survey->startCounting(encoded.memory);
    runCountedGroups(launch, sample);
    state_.survey->logLaunch(number_, launch.kernel, launch.geometry, sample.size());
  }

  const State& state_;
  int64_t number_;
  bool fails_;
  // Launches that may run together share a wave.
  std::vector<std::vector<Encoded>> waves_;
  bool committed_ = false;
  int polls_ = 0;
};

class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(int failures) : failures_(failures) {
    if (const char* fault = std::getenv("EMULATED_METAL_FAULT")) state_.fault = fault;
  }

  std::string name() const override { return "Emulated Metal"; }
  bool isApple7OrLater() const override { return state_.fault != "old GPU"; }
  size_t maxBufferBytes() const override { return state_.survey ? kSurveyWorkingSetBytes : kMaxBufferBytes; }

  Work maxCommandBufferWork() const override {
    return state_.fault == "tiny command buffers" ? Work{20'000, 5'000} : kMaxCommandBufferWork;
  }

  void load(KernelSet kernels) override {
    require(kernels == KernelSet::plain || state_.fault != "tuned kernels do not compile",
            "the Metal shaders did not compile");
    state_.kernels = kernels;
  }

  DeviceMemory memory() const override {
    const size_t ram = size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    const size_t total = state_.survey ? kSurveyWorkingSetBytes : ram / 4 * 3;
    return {state_.allocatedBytes < total ? total - state_.allocatedBytes : 0, total};
  }

  std::unique_ptr<Allocation> allocate(size_t bytes) override {
    if (state_.survey) {
      void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      require(memory != MAP_FAILED, "Metal could not allocate");
      return std::make_unique<EmulatedAllocation>(state_, memory, bytes, EmulatedAllocation::Kind::reserved);
    }
    void* memory = nullptr;
    require(bytes <= kMaxBufferBytes && posix_memalign(&memory, 256, bytes) == 0, "Metal could not allocate");
    std::memset(memory, kPoison, bytes);
    return std::make_unique<EmulatedAllocation>(state_, memory, bytes, EmulatedAllocation::Kind::heap);
  }

  std::unique_ptr<Allocation> wrap(std::byte* host, size_t bytes) override {
    require(reinterpret_cast<uintptr_t>(host) % 16384 == 0 && bytes % 16384 == 0, "Metal wraps only whole pages");
    return std::make_unique<EmulatedAllocation>(state_, host, bytes, EmulatedAllocation::Kind::wrapped);
  }

  std::unique_ptr<ResidencySet> newResidencySet() override {
    if (state_.fault == "no residency sets") return nullptr;
    require(residencySets_ < kMaxResidencySets, "the command queue has too many residency sets");
    return std::make_unique<EmulatedResidencySet>(state_, residencySets_++);
  }

  std::unique_ptr<Commands> begin() override {
    ++begun_;
    return std::make_unique<EmulatedCommands>(state_, begun_, begun_ <= failures_);
  }

 private:
  State state_;
  int64_t failures_, begun_ = 0;
  size_t residencySets_ = 0;
};

}  // namespace

// On device n, the first n command buffers fail.
std::shared_ptr<Device> openDevice(int ordinal) { return std::make_shared<EmulatedDevice>(ordinal); }

}  // namespace deltafin::metal
