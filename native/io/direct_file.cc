#include "io/direct_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace deltafin::io {
namespace {

#ifdef __APPLE__
constexpr int kDirectFlag = 0;
#else
constexpr int kDirectFlag = O_DIRECT;
#endif

}  // namespace

uint8_t* PageBuffer::reserve(size_t bytes) {
  if (memory_.size() < bytes + kPageBytes) memory_.resize(bytes + kPageBytes);
  return memory_.data() + (kPageBytes - reinterpret_cast<uintptr_t>(memory_.data()) % kPageBytes);
}

void evictFile(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return;
#ifdef __APPLE__
  // macOS has no posix_fadvise, but invalidating a mapping of the file drops its pages.
  const off_t size = lseek(descriptor, 0, SEEK_END);
  void* mapping = size > 0 ? mmap(nullptr, static_cast<size_t>(size), PROT_READ, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (mapping != MAP_FAILED) {
    msync(mapping, static_cast<size_t>(size), MS_INVALIDATE);
    munmap(mapping, static_cast<size_t>(size));
  }
#else
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
#endif
  ::close(descriptor);
}

DirectFile::~DirectFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int DirectFile::open(const std::string& path) {
  for (;;) {
    descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | (direct_ ? kDirectFlag : 0));
    if (descriptor_ >= 0) break;
    if (errno != EINTR && !(errno == EINVAL && direct_.exchange(false))) return errno;
  }
#ifdef __APPLE__
  direct_ = fcntl(descriptor_, F_NOCACHE, 1) == 0;
  fcntl(descriptor_, F_RDAHEAD, 0);
#endif
  return 0;
}

int DirectFile::read(uint64_t offset, size_t bytes, uint8_t* target, Room room) {
  if (!direct_) return readAtLeast(offset, bytes, bytes, target);
  const size_t head = offset % kPageBytes;
  const size_t span = (head + bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
  const bool inPlace = reinterpret_cast<uintptr_t>(target) % kPageBytes == head &&
                       static_cast<size_t>(target - room.begin) >= head &&
                       static_cast<size_t>(room.end - target) >= span - head;
  thread_local PageBuffer buffer;
  uint8_t* pages = inPlace ? target - head : buffer.reserve(span);
  const int error = readAtLeast(offset - head, head + bytes, span, pages);
  if (error == EINVAL) {  // Some file systems accept the flag and then refuse the read.
    fcntl(descriptor_, F_SETFL, fcntl(descriptor_, F_GETFL) & ~kDirectFlag);
    direct_ = false;
    return readAtLeast(offset, bytes, bytes, target);
  }
  if (error == 0 && !inPlace) std::memcpy(target, pages + head, bytes);
  return error;
}

int DirectFile::readAtLeast(uint64_t offset, size_t needed, size_t asked, uint8_t* target) {
  for (size_t done = 0; done < needed;) {
    const ssize_t count = pread(descriptor_, target + done, asked - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return errno;
    if (count == 0) return kEndOfFile;
    if (count > 0) done += static_cast<size_t>(count);
  }
  return 0;
}

}  // namespace deltafin::io
