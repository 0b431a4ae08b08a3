// Gathers launches into command buffers of bounded work, and knows which of them still use a buffer.
#pragma once

#include <deque>
#include <initializer_list>

#include "metal/residency.h"

namespace deltafin::metal {

// Command buffers are numbered from 1.
using Serial = uint64_t;

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(std::shared_ptr<Device> device) : device_(std::move(device)), residency_(*device_) {}
  ~Queue();

  const Device& device() const { return *device_; }
  std::unique_ptr<Buffer> allocate(size_t bytes);
  std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes);

  // A grid with too much work for one command buffer becomes several launches, so its threadgroups must be independent.
  template <typename Arguments>
  void launch(Kernel kernel, Geometry geometry, const Arguments& arguments, std::initializer_list<Address> buffers,
              Order order = Order::afterEarlier) {
    static_assert(sizeof(Arguments) <= 4096, "Metal copies at most 4 KB of arguments");
    encodeGrid({kernel, geometry, {}, order, &arguments, sizeof(Arguments), {}}, buffers);
  }

  // Commits what has been launched, and names the last command buffer.
  Serial submit();
  // These two throw, once, when a command buffer has failed.
  bool reached(Serial serial);
  void waitFor(Serial serial);

  bool inUse(const Buffer& buffer);

 private:
  struct TrackedBuffer;
  struct CommandBuffer {
    std::unique_ptr<Commands> commands;
    std::vector<Residency::Resident> retired;  // Freed when the commands have run.
  };

  std::unique_ptr<Buffer> track(std::unique_ptr<Allocation> allocation, size_t bytes, bool wrapped);
  void release(TrackedBuffer& buffer);
  void encodeGrid(Launch launch, std::initializer_list<Address> buffers);
  void encode(const Launch& launch, std::initializer_list<Address> buffers);
  Serial newest() const { return finished_ + inFlight_.size(); }
  void finishOldest();
  void finishReady();
  void finishThrough(Serial serial);
  void throwIfFailed();

  std::shared_ptr<Device> device_;
  Residency residency_;
  std::deque<CommandBuffer> inFlight_;  // Oldest first. The last is uncommitted while openLaunches_ is above 0.
  Serial finished_ = 0;
  int openLaunches_ = 0;
  Work openWork_;
  std::string failure_;
};

}  // namespace deltafin::metal
