// Switches between the stacks of fibers. Switching is most of the emulation's time, and the C library's ways cost a
// system call (swapcontext) or mispredict every return that follows (longjmp).
#pragma once

#include <cstddef>

namespace emulation {

// Where a stopped fiber's registers lie, on its own stack.
using ResumePoint = void*;

// The first switch to the result calls `main`, which must never return. `stackEnd` is aligned to 16 bytes.
ResumePoint startOfFiber(std::byte* stackEnd, void (*main)());

extern "C" [[gnu::visibility("hidden")]] void switchStacks(ResumePoint* from, ResumePoint to);

}  // namespace emulation
