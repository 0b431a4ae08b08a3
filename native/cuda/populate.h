// Faults host memory in on many threads. Pinning it or copying into it would do that on one, several times slower.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace deltafin::cuda {

// Changes no byte. A failure, such as a kernel before Linux 5.14, only leaves the work to the driver.
inline void populate(std::byte* start, size_t bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  constexpr size_t kUnit = 16 << 20, kMaxThreads = 16;
  if (bytes <= kUnit) return;
  const size_t intoPage = reinterpret_cast<uintptr_t>(start) % getpagesize();
  start -= intoPage;
  bytes += intoPage;
  const size_t threads = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMaxThreads);
  const size_t share = (bytes / kUnit / threads + 1) * kUnit;
  if (bytes <= share) return;

  std::vector<std::future<int>> parts;
  for (size_t done = 0; done < bytes; done += share) {
    parts.push_back(std::async([=] { return madvise(start + done, std::min(share, bytes - done), kPopulateWrite); }));
  }
  for (const std::future<int>& part : parts) part.wait();
}

}  // namespace deltafin::cuda
