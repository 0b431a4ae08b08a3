// Saves the registers that a called function must keep, and restores another fiber's, on x86-64 and arm64.
#include "stacks.h"

namespace emulation {
namespace {

#if defined(__x86_64__)
// Six registers, the return address, and a word that aligns the stack as a call would.
constexpr int kFrameWords = 8, kReturnAddressWord = 6;
asm(R"(
  .pushsection .text
  .globl switchStacks
switchStacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
// x30 holds the return address.
constexpr int kFrameWords = 20, kReturnAddressWord = 1;
asm(R"(
  .pushsection .text
  .balign 4
  .globl switchStacks
switchStacks:
  stp x29, x30, [sp, -160]!
  stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]; stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]; ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  ldp x29, x30, [sp], 160
  ret
  .popsection
)");
#else
#error "the Metal emulation runs on x86-64 and arm64"
#endif

}  // namespace

ResumePoint startOfFiber(std::byte* stackEnd, void (*main)()) {
  auto* frame = reinterpret_cast<void (**)()>(stackEnd) - kFrameWords;
  for (int word = 0; word < kFrameWords; ++word) frame[word] = word == kReturnAddressWord ? main : nullptr;
  return frame;
}

}  // namespace emulation
