// Runs the threads of one threadgroup as fibers, which take turns between barriers and SIMD-group reductions.
#pragma once

#include <cstdint>
#include <functional>

namespace emulation {

constexpr uint32_t kLanes = 32;

// Returns when every thread has ended, and throws if they can no longer all meet. Metal promises no order among
// threads, so callers alternate `backwards` to expose a missing barrier.
void runThreadgroup(uint32_t threads, bool backwards, const std::function<void(uint32_t thread)>& body);

void barrier();

struct alignas(16) LaneValue {
  unsigned char bytes[16];
};
using Reduction = void (*)(LaneValue* lanes);

// Waits for all 32 lanes, runs `reduction` once over their values, and returns what it left in the first.
const LaneValue& reduce(const LaneValue& value, Reduction reduction);

}  // namespace emulation
