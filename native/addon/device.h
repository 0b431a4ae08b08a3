// One open backend with what the glue must remember to check calls: its buffers by handle, and its latest marks.
#pragma once

#include <stdexcept>
#include <unordered_map>

#include "backend.h"

namespace deltafin::addon {

// The caller's fault. The message is completed with the operation's name.
struct ArgumentError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw ArgumentError(otherwise);
}

class Device {
 public:
  explicit Device(const BackendOptions& options);
  ~Device();

  Backend& backend() { return *backend_; }
  const BackendInfo& info() const { return info_; }

  // Handles are never reused, so a stale one cannot reach another buffer.
  int64_t allocate(size_t bytes);
  // `owner` is held for as long as the device can touch `host`.
  int64_t wrap(std::byte* host, size_t bytes, std::shared_ptr<void> owner);
  void free(int64_t handle);
  // Null for a handle that was freed or never given out.
  Buffer* find(int64_t handle) const;

  uint64_t mark(Stream stream);
  uint64_t latestMark(Stream stream) const { return latestMarks_[static_cast<size_t>(stream)]; }

 private:
  struct Entry {
    std::shared_ptr<void> owner;  // First, so that it outlives the buffer.
    std::unique_ptr<Buffer> buffer;
  };

  void requireBufferSize(size_t bytes) const;
  int64_t add(Entry entry);
  void drain();

  std::unique_ptr<Backend> backend_;
  BackendInfo info_;
  std::unordered_map<int64_t, Entry> buffers_;
  int64_t latestHandle_ = 0;
  std::array<uint64_t, kStreams> latestMarks_{};
};

}  // namespace deltafin::addon
