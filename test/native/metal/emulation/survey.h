// Measures the backend at sizes that the emulation could never compute. With EMULATED_METAL_LOG set to a file, the
// device acts as a 128 GB Mac's whose memory is only reserved, and logs a line of JSON for each launch and each request
// for residency. Of each launch it runs only EMULATED_METAL_SAMPLES threadgroups, and counts their work.
#pragma once

#include <cstdio>

#include "kernels.h"

namespace emulation {

struct ByteRange {
  const std::byte *begin, *end;
};

class Survey {
 public:
  // Null unless the environment asks for a survey.
  static std::unique_ptr<Survey> fromEnvironment();

  Survey(std::FILE* log, uint64_t samples) : log_(log), samples_(samples) {}
  ~Survey() { std::fclose(log_); }

  // Evenly spaced among a launch's `groups`.
  std::vector<uint64_t> sampleOf(uint64_t groups) const;
  // Starts to count multiply-adds, and loads from `buffers`.
  void startCounting(std::vector<ByteRange> buffers);
  // Logs the launch, with what was counted in `countedGroups` of its threadgroups.
  void logLaunch(int64_t commandBuffer, deltafin::metal::Kernel kernel, const deltafin::metal::Geometry& geometry,
                 size_t countedGroups);
  void logResidencyRequest(size_t set, size_t bytes);

 private:
  std::FILE* log_;
  uint64_t samples_;
};

}  // namespace emulation
