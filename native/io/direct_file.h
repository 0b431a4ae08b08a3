// A file that is read past the page cache wherever its file system allows.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace deltafin::io {

// Direct reads start and end on multiples of this, in the file and in memory.
#ifdef __APPLE__
constexpr size_t kPageBytes = 16384;
#else
constexpr size_t kPageBytes = 4096;
#endif

// Failures are errno values, or one of these.
constexpr int kEndOfFile = -1;
constexpr int kWrongChecksum = -2;
constexpr int kUndecodable = -3;

// The memory that a read may overwrite. If it covers whole pages around the wanted bytes, no copy is needed.
struct Room {
  uint8_t* begin = nullptr;
  uint8_t* end = nullptr;
};

// Page-aligned memory that grows on demand, for reads that cannot go straight to their place.
class PageBuffer {
 public:
  uint8_t* reserve(size_t bytes);

 private:
  std::vector<uint8_t> memory_;
};

// Drops the file's clean pages from the page cache, as far as the system allows.
void evictFile(const std::string& path);

class DirectFile {
 public:
  ~DirectFile();

  int open(const std::string& path);
  int read(uint64_t offset, size_t bytes, uint8_t* target, Room room);
  bool isDirect() const { return direct_; }

 private:
  int readAtLeast(uint64_t offset, size_t needed, size_t asked, uint8_t* target);

  int descriptor_ = -1;
  std::atomic<bool> direct_{true};
};

}  // namespace deltafin::io
