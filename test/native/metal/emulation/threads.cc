// A fiber starts with makecontext, then switches with _setjmp and _longjmp, which make no system call.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.

#include "threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

namespace emulation {
namespace {

// Not a power of two, so that the stacks' tops do not share cache sets.
constexpr size_t kStackBytes = 64 * 1024 + 1088;

enum class Stop { ended, atBarrier, atReduction };

struct Fiber {
  jmp_buf resume;
  Stop stop;
  Reduction reduction;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

struct Scheduler {
  jmp_buf resume;
  std::vector<std::unique_ptr<Fiber>> fibers;
  uint32_t current = 0;
  const std::function<void(uint32_t)>* body = nullptr;
  std::array<LaneValue, kLanes> offered;
  LaneValue reduced;
};

thread_local Scheduler scheduler;

[[gnu::noinline]] void jump(jmp_buf from, jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void stopAt(Scheduler& s, Stop stop) {
  Fiber& fiber = *s.fibers[s.current];
  fiber.stop = stop;
  jump(fiber.resume, s.resume);
}

void fiberMain() {
  for (Scheduler& s = scheduler;;) {
    stopAt(s, Stop::ended);
    (*s.body)(s.current);
  }
}

[[gnu::noinline]] void enter(jmp_buf from, const ucontext_t* to) {
  if (_setjmp(from) == 0) setcontext(to);
}

void addFiber(Scheduler& s) {
  s.current = s.fibers.size();
  s.fibers.push_back(std::make_unique<Fiber>());
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = s.fibers.back()->stack.get();
  start.uc_stack.ss_size = kStackBytes;
  start.uc_link = nullptr;
  makecontext(&start, fiberMain, 0);
  enter(s.resume, &start);
}

[[noreturn]] void abandon(Scheduler& s, const char* why) {
  s.fibers.clear();
  throw std::runtime_error(why);
}

// Runs one SIMD group through its reductions, as far as the next barrier or its end.
Stop runSimdGroup(Scheduler& s, uint32_t firstThread, bool backwards) {
  for (;;) {
    for (uint32_t i = 0; i < kLanes; ++i) {
      s.current = firstThread + (backwards ? kLanes - 1 - i : i);
      jump(s.resume, s.fibers[s.current]->resume);
    }
    const Fiber& first = *s.fibers[firstThread];
    for (uint32_t lane = 1; lane < kLanes; ++lane) {
      const Fiber& other = *s.fibers[firstThread + lane];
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
  while (s.fibers.size() < threads) addFiber(s);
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

LaneValue reduce(LaneValue value, Reduction reduction) {
  Scheduler& s = scheduler;
  s.offered[s.current % kLanes] = value;
  s.fibers[s.current]->reduction = reduction;
  stopAt(s, Stop::atReduction);
  return s.reduced;
}

}  // namespace emulation
