// Drives PinnedRanges as several backends would, and prints each pin and unpin. cuda-hosts.test.ts reads the lines.
#include "cuda/pinned-ranges.h"

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

using deltafin::cuda::PinnedRanges;

int main() {
  static std::byte memory[100];
  PinnedRanges ranges;
  const auto wrap = [&](int start, int bytes, size_t limit = 0) {
    return ranges.acquire(memory + start, bytes, limit, [=] {
      std::printf("pin %d\n", start);
      return PinnedRanges::Unpin([=] { std::printf("unpin %d\n", start); });
    });
  };

  const auto first = wrap(10, 20), again = wrap(10, 20, 20), part = wrap(20, 10), next = wrap(30, 10);
  for (const auto& [start, bytes] : {std::pair{5, 10}, {25, 10}, {35, 10}, {0, 50}}) {
    try {
      wrap(start, bytes);
    } catch (const std::runtime_error&) {
      std::printf("refused %d\n", start);
    }
  }
  const auto pastLimit = wrap(40, 10, 39), itsTwin = wrap(40, 10);
  std::printf("pinned %d %d %d %d\n", again.isPinned, part.isPinned, pastLimit.isPinned, itsTwin.isPinned);
  for (const auto& share : {first, again, pastLimit, itsTwin, next, part}) ranges.release(share);
  ranges.release(wrap(0, 39, 39));

  std::atomic<int> pins{0}, faults{0};
  std::vector<std::thread> threads;
  const auto pin = [&] {
    faults += ++pins != 1;
    return PinnedRanges::Unpin([&] { --pins; });
  };
  for (int thread = 0; thread < 3; thread++) {
    threads.emplace_back([&] {
      for (int round = 0; round < 20000; round++) {
        const auto share = ranges.acquire(memory, 100, 0, pin);
        faults += pins != 1;
        ranges.release(share);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::printf("%d faults, %d left\n", faults.load(), pins.load());
}
