#include "io/read_queue.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>
#include <utility>

#include "io/blocks.h"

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
  explicit Read(ReadRequest request)
      : ReadRequest(std::move(request)), arrivedBytes(blockBytes ? (bytes + blockBytes - 1) / blockBytes : 0) {}

  int transfer(size_t begin, size_t end) {
    {
      const std::lock_guard<std::mutex> lock(opening);
      if (!openError) openError = file.open(path);
    }
    return *openError ? *openError : file.read(offset + begin, end - begin, target + begin, room);
  }

  // A block may straddle chunks. The thread that brings its last bytes restores and checks it.
  int checkBlocks(size_t begin, size_t end) {
    if (blockBytes == 0) return 0;
    for (size_t block = begin / blockBytes; block * blockBytes < end; block++) {
      const size_t first = block * blockBytes, last = std::min(first + blockBytes, bytes);
      if ((arrivedBytes[block] += std::min(last, end) - std::max(first, begin)) < last - first) continue;
      if (last == bytes && scaleBase >= 0) decodeScale4(target + first, blockBytes, static_cast<uint8_t>(scaleBase));
      if (!checksums.empty() && crc32c(target + first, blockBytes) != checksums[block]) return kWrongChecksum;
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
    // Chunks meet on page boundaries of the file, so no two of them write the same page.
    size_t begin = 0, end = kChunkBytes - read->offset % kPageBytes;
    do {
      if (end + kChunkBytes / 8 > read->bytes) end = read->bytes;
      chunks_.push_back({read, begin, end, reserveTime(end - begin, now)});
      read->chunksLeft++;
      begin = std::exchange(end, end + kChunkBytes);
    } while (begin < read->bytes);
    startThreads();
    sleepers = std::min(read->chunksLeft, idleThreads_);
  }
  for (; sleepers > 0; sleepers--) workArrived_.notify_one();
}

Clock::time_point ReadQueue::reserveTime(size_t bytes, Clock::time_point now) {
  if (throttle_.bytesPerSecond <= 0) return {};
  bookedUntil_ = std::max(bookedUntil_, now + fromSeconds(throttle_.latencySeconds));
  return bookedUntil_ += fromSeconds(static_cast<double>(bytes) / throttle_.bytesPerSecond);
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
  }
  if (chunk.dueAt > Clock::now()) cancellation_.wait_until(lock, chunk.dueAt, [this] { return cancelled_; });
  if (cancelled_) return ECANCELED;
  checking_++;
  lock.unlock();
  const int error = read.checkBlocks(chunk.begin, chunk.end);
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
