// Counts the kernels' loads and multiply-adds, and writes the survey's log. The counted kernels are compiled with
// -fsanitize=thread, which calls a hook before every access to memory; the hooks here replace the sanitizer's.
#include <algorithm>
#include <cstdlib>

#include "survey.h"

namespace emulation {
namespace {

// A survey runs one device, on one thread.
std::vector<ByteRange> deviceMemory;
uint64_t loadedBytes = 0, multiplyAdds = 0;

void countLoad(const void* address, size_t bytes) {
  for (const ByteRange& range : deviceMemory) {
    if (address < range.begin || address >= range.end) continue;
    loadedBytes += bytes;
    return;
  }
}

}  // namespace

void countMultiplyAdd() { ++multiplyAdds; }

std::unique_ptr<Survey> Survey::fromEnvironment() {
  const char* path = std::getenv("EMULATED_METAL_LOG");
  if (!path) return nullptr;
  std::FILE* log = std::fopen(path, "w");
  if (!log) throw std::runtime_error("the survey's log cannot be written");
  std::setvbuf(log, nullptr, _IOLBF, BUFSIZ);
  const char* samples = std::getenv("EMULATED_METAL_SAMPLES");
  return std::make_unique<Survey>(log, samples ? std::strtoull(samples, nullptr, 10) : 0);
}

std::vector<uint64_t> Survey::sampleOf(uint64_t groups) const {
  std::vector<uint64_t> sample(std::min(samples_, groups));
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = i * groups / sample.size();
  return sample;
}

void Survey::startCounting(std::vector<ByteRange> buffers) {
  deviceMemory = std::move(buffers);
  loadedBytes = multiplyAdds = 0;
}

void Survey::logLaunch(int64_t commandBuffer, deltafin::metal::Kernel kernel, const deltafin::metal::Geometry& geometry,
                       size_t countedGroups) {
  std::fprintf(log_,
               R"({"kernel": "%s", "commandBuffer": %ld, "groups": %lu, "declared": {"flops": %f, "loadedBytes": %f}, )"
               R"("counted": {"groups": %zu, "flops": %lu, "loadedBytes": %lu}})"
               "\n",
               deltafin::metal::kKernelNames[static_cast<int>(kernel)], commandBuffer,
               uint64_t(geometry.x) * geometry.y * geometry.z, geometry.workPerGroup.flops,
               geometry.workPerGroup.loadedBytes, countedGroups, 2 * multiplyAdds, loadedBytes);
}

void Survey::logResidencyRequest(size_t set, size_t bytes) {
  std::fprintf(log_, "{\"residencySet\": %zu, \"bytes\": %zu}\n", set, bytes);
}

}  // namespace emulation

#define HOOKS_FOR(bytes)                                                                     \
  void __tsan_read##bytes(void* address) { emulation::countLoad(address, bytes); }           \
  void __tsan_unaligned_read##bytes(void* address) { emulation::countLoad(address, bytes); } \
  void __tsan_write##bytes(void*) {}                                                         \
  void __tsan_unaligned_write##bytes(void*) {}

// clang-format off
extern "C" {
HOOKS_FOR(1) HOOKS_FOR(2) HOOKS_FOR(4) HOOKS_FOR(8) HOOKS_FOR(16)
void __tsan_read_range(void* address, long bytes) { emulation::countLoad(address, bytes); }
void __tsan_write_range(void*, long) {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit(void*) {}
void __tsan_init() {}
}
// clang-format on
