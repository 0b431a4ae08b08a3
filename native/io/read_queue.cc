#include "io/read_queue.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "io/blocks.h"
#include "packing/expert-block.h"

#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace deltafin::io {
namespace {

// Three blocks of the real model: large enough for a drive's full rate, and small enough to check quickly.
constexpr size_t kChunkBytes = 63 * 16384;

Clock::duration fromSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace

struct ReadQueue::Read : ReadRequest {
  explicit Read(ReadRequest request) : ReadRequest(std::move(request)), arrivedBytes(blockEnds.size()) {}

  size_t blockBegin(size_t block) const { return block == 0 ? 0 : blockEnds[block - 1]; }

  // The block that the stored byte `at` belongs to.
  size_t blockAt(size_t at) const {
    return static_cast<size_t>(std::upper_bound(blockEnds.begin(), blockEnds.end(), at) - blockEnds.begin());
  }

  size_t chunkEnd(size_t begin) const {
    if (unpacks && path.empty()) return bytes;  // The blocks are decoded where they lie, which takes a set order.
    if (unpacks) return std::max(blockEnds[blockAt(begin)], blockBegin(blockAt(begin + kChunkBytes)));
    // Chunks meet on page boundaries of the file, so no two of them write the same page.
    const size_t end = begin + kChunkBytes - (offset + begin) % kPageBytes;
    return end + kChunkBytes / 8 > bytes ? bytes : end;
  }

  // Packed bytes pass through memory of the reading thread's own, which stays in its core's cache.
  Room packedRoom(size_t begin, size_t end) const {
    thread_local PageBuffer buffer;
    const size_t span = end - begin + 2 * kPageBytes;
    uint8_t* pages = buffer.reserve(span);
    return {pages, pages + span};
  }

  uint8_t* packedPlace(size_t begin, size_t end) const {
    return packedRoom(begin, end).begin + (offset + begin) % kPageBytes;
  }

  int transfer(size_t begin, size_t end) {
    {
      const std::lock_guard<std::mutex> lock(opening);
      if (!openError) openError = file.open(path);
    }
    if (*openError) return *openError;
    if (unpacks) return file.read(offset + begin, end - begin, packedPlace(begin, end), packedRoom(begin, end));
    return file.read(offset + begin, end - begin, target + begin, room);
  }

  bool matches(size_t block, const uint8_t* data, size_t length) const {
    return checksums.empty() || crc32c(data, length) == checksums[block];
  }

  // A block may straddle chunks. The thread that brings its last bytes restores and checks it.
  int checkBlocks(size_t begin, size_t end) {
    for (size_t block = blockAt(begin); block < blockEnds.size() && blockBegin(block) < end; block++) {
      const size_t first = blockBegin(block), last = blockEnds[block];
      if ((arrivedBytes[block] += std::min(last, end) - std::max(first, begin)) < last - first) continue;
      const bool isScale4 = last == bytes && scaleBase >= 0;
      if (isScale4) decodeScale4(target + first, blockBytes, static_cast<uint8_t>(scaleBase));
      if (!matches(block, target + first, isScale4 ? blockBytes : last - first)) return kWrongChecksum;
    }
    return 0;
  }

  // From the last block to the first, so that one which grows where it lies overwrites none that is still packed.
  int unpackBlocks(size_t begin, size_t end) const {
    for (size_t block = blockAt(end); block-- > blockAt(begin);) {
      const size_t first = blockBegin(block), length = blockEnds[block] - first;
      uint8_t* packed = path.empty() ? packedPlace(0, length) : packedPlace(begin, end) + (first - begin);
      if (path.empty()) std::memcpy(packed, target + first, length);
      if (!matches(block, packed, length)) return kWrongChecksum;
      uint8_t* place = target + block * blockBytes;
      if (length == blockBytes) {
        std::memcpy(place, packed, length);
      } else if (!packing::unpackExpertBlock(packed, length, place, blockBytes)) {
        return kUndecodable;
      }
    }
    return 0;
  }

  // Opened for each read, so that a drive that was unplugged, remounted or repaired is seen as it is now.
  DirectFile file;
  std::mutex opening;
  std::optional<int> openError;
  std::vector<std::atomic<size_t>> arrivedBytes;
  size_t chunksLeft = 0;
  int error = 0;
};

void ReadQueue::submit(ReadRequest request) {
  const auto read = std::make_shared<Read>(std::move(request));
  const auto now = Clock::now();
  size_t sleepers;
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (cancelled_) throw std::runtime_error("the reader is closed");
    size_t begin = 0;
    do {
      const size_t end = read->chunkEnd(begin);
      chunks_.push_back({read, begin, end, reserveTime(*read, begin, end, now)});
      read->chunksLeft++;
      begin = end;
    } while (begin < read->bytes);
    startThreads();
    sleepers = std::min(read->chunksLeft, idleThreads_);
  }
  for (; sleepers > 0; sleepers--) workArrived_.notify_one();
}

Clock::time_point ReadQueue::reserveTime(const Read& read, size_t begin, size_t end, Clock::time_point now) {
  if (throttle_.bytesPerSecond <= 0) return {};
  bookedUntil_ = std::max(bookedUntil_, now + fromSeconds(throttle_.latencySeconds));
  bookedUntil_ += fromSeconds(static_cast<double>(end - begin) / throttle_.bytesPerSecond);
  if (end < read.bytes) return bookedUntil_;
  return (bookedUntil_ += fromSeconds(read.busySeconds)) + fromSeconds(read.lateSeconds);
}

void ReadQueue::startThreads() {
  try {
    for (; threads_ < kReadingThreads && idleThreads_ < chunks_.size(); threads_++, idleThreads_++) {
      std::thread([self = shared_from_this(), thread = threads_] { self->runThread(thread); }).detach();
    }
  } catch (const std::system_error&) {
    if (threads_ > 0) return;  // Fewer threads only read more slowly.
    chunks_.clear();
    throw;
  }
}

void ReadQueue::runThread(size_t thread) {
#ifdef __linux__
  prctl(PR_SET_TIMERSLACK, 1);  // By default a paced read would end up to 50 microseconds late.
  prctl(PR_SET_NAME, "deltafin-read");
#endif
  std::unique_lock<std::mutex> lock(mutex_);
  for (;;) {
    workArrived_.wait(lock, [this] { return cancelled_ || !chunks_.empty(); });
    if (cancelled_) return;
    Chunk chunk = std::move(chunks_.front());
    chunks_.pop_front();
    idleThreads_--;
    endChunk(*chunk.read, chunk.read->error ? chunk.read->error : serve(chunk, thread, lock));
    lock.unlock();
    chunk.read.reset();  // Closing the file may block.
    lock.lock();
    idleThreads_++;
  }
}

int ReadQueue::serve(const Chunk& chunk, size_t thread, std::unique_lock<std::mutex>& lock) {
  Read& read = *chunk.read;
  if (!read.path.empty()) {
    inKernelSince_[thread] = Clock::now();
    lock.unlock();
    const int error = read.transfer(chunk.begin, chunk.end);
    lock.lock();
    inKernelSince_[thread].reset();
    if (error) return error;
    bytesRead_ += chunk.end - chunk.begin;
  }
  if (chunk.dueAt > Clock::now()) cancellation_.wait_until(lock, chunk.dueAt, [this] { return cancelled_; });
  if (cancelled_) return ECANCELED;
  checking_++;
  lock.unlock();
  const int error = read.unpacks ? read.unpackBlocks(chunk.begin, chunk.end) : read.checkBlocks(chunk.begin, chunk.end);
  lock.lock();
  if (--checking_ == 0) checkEnded_.notify_all();
  return error;
}

void ReadQueue::endChunk(Read& read, int error) {
  if (!read.error) read.error = error;
  if (--read.chunksLeft > 0) return;
  results_.push_back({read.id, read.error, read.file.isDirect(), Clock::now()});
  if (results_.size() == 1 && onResults_) onResults_();
}

std::vector<ReadResult> ReadQueue::takeResults() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::exchange(results_, {});
}

Clock::duration ReadQueue::longestCall() {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto now = Clock::now();
  auto earliest = now;
  for (const auto& since : inKernelSince_) earliest = std::min(earliest, since.value_or(now));
  return now - earliest;
}

uint64_t ReadQueue::bytesRead() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return bytesRead_;
}

void ReadQueue::cancel() {
  std::deque<Chunk> dropped;
  const std::lock_guard<std::mutex> lock(mutex_);
  cancelled_ = true;
  dropped.swap(chunks_);
  for (const Chunk& chunk : dropped) endChunk(*chunk.read, ECANCELED);
  workArrived_.notify_all();
  cancellation_.notify_all();
}

void ReadQueue::shutDown() {
  cancel();
  std::unique_lock<std::mutex> lock(mutex_);
  onResults_ = nullptr;
  checkEnded_.wait(lock, [this] { return checking_ == 0; });
}

}  // namespace deltafin::io
