// Schedules a threadgroup's threads as fibers. The lanes of a SIMD group hand over to each other directly: they all
// stop at the same place, so the processor predicts each one's returns.
#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

#include "stacks.h"
#include "threads.h"

namespace emulation {
namespace {

// Not a power of two, so that the stacks' tops do not share cache sets.
constexpr size_t kStackBytes = 64 * 1024 + 1088;

enum class Stop { ended, atBarrier, atReduction };

void fiberMain();

struct Fiber {
  std::unique_ptr<std::byte[]> stack{new std::byte[kStackBytes]};
  ResumePoint resume = startOfFiber(stack.get() + kStackBytes, fiberMain);
  Stop stop = Stop::ended;
  Reduction reduction = nullptr;
};

struct Scheduler {
  ResumePoint resume;
  std::vector<Fiber> fibers;
  // The lanes from `current` to `last` run in turn, `step` apart, and then the scheduler resumes.
  int current = 0, last = 0, step = 1;
  const std::function<void(uint32_t)>* body = nullptr;
  std::array<LaneValue, kLanes> offered;
  LaneValue reduced;
};

thread_local Scheduler scheduler;

void stopAt(Scheduler& s, Stop stop) {
  Fiber& fiber = s.fibers[s.current];
  fiber.stop = stop;
  switchStacks(&fiber.resume, s.current == s.last ? s.resume : s.fibers[s.current += s.step].resume);
}

void fiberMain() {
  for (Scheduler& s = scheduler;;) {
    (*s.body)(s.current);
    stopAt(s, Stop::ended);
  }
}

[[noreturn]] void abandon(Scheduler& s, const char* why) {
  s.fibers.clear();
  throw std::runtime_error(why);
}

// Runs one SIMD group through its reductions, as far as the next barrier or its end.
Stop runSimdGroup(Scheduler& s, uint32_t firstThread, bool backwards) {
  const uint32_t lastThread = firstThread + kLanes - 1;
  s.last = backwards ? firstThread : lastThread;
  s.step = backwards ? -1 : 1;
  for (;;) {
    s.current = backwards ? lastThread : firstThread;
    switchStacks(&s.resume, s.fibers[s.current].resume);
    const Fiber& first = s.fibers[firstThread];
    for (uint32_t lane = 1; lane < kLanes; ++lane) {
      const Fiber& other = s.fibers[firstThread + lane];
      if (other.stop != first.stop || (first.stop == Stop::atReduction && other.reduction != first.reduction)) {
        abandon(s, "the lanes of a SIMD group diverged at a reduction or a barrier");
      }
    }
    if (first.stop != Stop::atReduction) return first.stop;
    first.reduction(s.offered.data());
    s.reduced = s.offered[0];
  }
}

}  // namespace

void runThreadgroup(uint32_t threads, bool backwards, const std::function<void(uint32_t)>& body) {
  Scheduler& s = scheduler;
  if (s.fibers.size() < threads) s.fibers.resize(threads);
  s.body = &body;
  const uint32_t groups = threads / kLanes;
  for (uint32_t ended = 0; ended < groups;) {
    for (uint32_t i = 0; i < groups; ++i) {
      ended += runSimdGroup(s, (backwards ? groups - 1 - i : i) * kLanes, backwards) == Stop::ended;
    }
    if (ended != 0 && ended != groups) abandon(s, "some threads ended while others waited at a barrier");
  }
}

void barrier() { stopAt(scheduler, Stop::atBarrier); }

const LaneValue& reduce(const LaneValue& value, Reduction reduction) {
  Scheduler& s = scheduler;
  s.offered[s.current % kLanes] = value;
  s.fibers[s.current].reduction = reduction;
  stopAt(s, Stop::atReduction);
  return s.reduced;
}

}  // namespace emulation
