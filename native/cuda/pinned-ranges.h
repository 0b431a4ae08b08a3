// The host memory that the process's backends have wrapped. CUDA pins a range for the whole process and refuses to do
// it twice, so backends share each range, and the last to let go unpins it. This needs no CUDA header, so that it is
// tested without one.
#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <stdexcept>

namespace deltafin::cuda {

class PinnedRanges {
 public:
  using Unpin = std::function<void()>;

  struct Share {
    std::byte* start;  // Of the whole range, which may begin before the part that was asked for.
    bool isPinned;
  };

  // Shares the range that holds these bytes. If there is none, and `limit` (0 for none) has room, it calls `pin()`,
  // which returns how to undo it, or nothing if the system refused. Other threads wait meanwhile.
  template <typename Pin>
  Share acquire(std::byte* start, size_t bytes, size_t limit, Pin pin) {
    const std::lock_guard lock(mutex_);
    const auto after = ranges_.lower_bound(start + bytes);
    if (after != ranges_.begin()) {
      auto& [first, range] = *std::prev(after);
      if (first <= start && start + bytes <= first + range.bytes) {
        range.users++;
        return {first, range.unpin != nullptr};
      }
      if (start < first + range.bytes) throw std::runtime_error("the memory partly overlaps memory that is wrapped");
    }
    const Unpin unpin = limit == 0 || pinnedBytes_ + bytes <= limit ? pin() : nullptr;
    if (unpin) pinnedBytes_ += bytes;
    ranges_.emplace(start, Range{bytes, 1, unpin});
    return {start, unpin != nullptr};
  }

  void release(Share share) {
    const std::lock_guard lock(mutex_);
    Range& range = ranges_.at(share.start);
    if (--range.users > 0) return;
    if (range.unpin) {
      range.unpin();
      pinnedBytes_ -= range.bytes;
    }
    ranges_.erase(share.start);
  }

 private:
  struct Range {
    size_t bytes;
    int users;
    Unpin unpin;
  };

  std::mutex mutex_;
  std::map<std::byte*, Range> ranges_;
  size_t pinnedBytes_ = 0;
};

}  // namespace deltafin::cuda
