// Keeps the backend's memory wired. macOS unwires a residency set after about a second without GPU work, and may drop a
// whole set when another program needs the GPU. So the buffers are spread over several sets, which makes each loss
// small, and a heartbeat thread requests every set's residency twice a second.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "metal/device.h"

namespace deltafin::metal {

class Residency {
 public:
  struct Release {
    void operator()(Allocation* allocation) const;

    Residency* residency;  // Null on a system without residency sets.
    size_t set, bytes;
  };
  // An allocation that leaves its set when it is freed. It must not outlive this object.
  using Resident = std::unique_ptr<Allocation, Release>;

  explicit Residency(Device& device);
  ~Residency();

  Resident keep(std::unique_ptr<Allocation> allocation, size_t bytes);

 private:
  struct Set {
    std::unique_ptr<ResidencySet> members;
    size_t bytes;
  };

  bool addSet();
  size_t chooseSet(size_t bytes);
  void beat();

  Device& device_;
  const size_t bytesPerSet_;
  std::mutex mutex_;  // A residency set is not safe to use from two threads at once.
  std::condition_variable closed_;
  bool closing_ = false;
  std::deque<Set> sets_;  // Empty on a system without residency sets, which wires memory at each use.
  std::thread heartbeat_;
};

}  // namespace deltafin::metal
