// Checks a launch as Metal's validation would, and runs its threadgroups.
#pragma once

#include "survey.h"

namespace emulation {

// A launch with its own copy of everything that it needs to run later.
struct RecordedLaunch {
  deltafin::metal::Kernel kernel;
  deltafin::metal::Geometry geometry;
  deltafin::metal::GridOrigin origin;
  std::vector<uint64_t> arguments;
  std::vector<void*> buffers;

  uint64_t groups() const { return uint64_t(geometry.x) * geometry.y * geometry.z; }
};

// New memory is filled with this byte, which makes NaN.
constexpr int kPoison = 0xff;

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

RecordedLaunch record(const deltafin::metal::Launch& launch);

// Runs every threadgroup, first to last in one call and last to first in the next.
void runAllGroups(RecordedLaunch& launch);
// Runs these threadgroups with the kernels that count their work.
void runCountedGroups(RecordedLaunch& launch, const std::vector<uint64_t>& groups);

}  // namespace emulation
