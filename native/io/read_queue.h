// One drive's reads. Each is cut into chunks, which detached threads read in order of arrival and then check.
// The threads are detached so that one which never returns from the kernel cannot keep the process from exiting.
#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "io/direct_file.h"

namespace deltafin::io {

using Clock = std::chrono::steady_clock;

constexpr size_t kReadingThreads = 8;

struct ReadRequest {
  double id = 0;
  std::string path;  // Empty when the bytes are in place already, and are only to be paced and checked.
  uint64_t offset = 0;
  size_t bytes = 0;  // As stored.
  uint8_t* target = nullptr;
  Room room;
  size_t blockBytes = 0;            // 0 when the bytes are not blocks.
  std::vector<size_t> blockEnds;    // Where each block ends among the stored bytes. Empty if nothing is done to them.
  std::vector<uint32_t> checksums;  // One per block, or none.
  int scaleBase = -1;               // If 0 or more, the last block is stored as scale4 with this base.
  bool unpacks = false;             // Blocks shorter than `blockBytes` are packed, and are to be decoded.
  double busySeconds = 0;           // For emulated drives: how much longer the read keeps the drive busy,
  double lateSeconds = 0;           // and how much later than that it ends.
};

struct ReadResult {
  double id;
  int error;
  bool direct;
  Clock::time_point endedAt;
};

// Holds reads to the times at which a drive of this rate and latency would end them. A rate of 0 is no limit.
struct Throttle {
  double bytesPerSecond = 0;
  double latencySeconds = 0;
};

class ReadQueue : public std::enable_shared_from_this<ReadQueue> {
 public:
  // `onResults` is called, from any thread, when there are results and there were none.
  ReadQueue(Throttle throttle, std::function<void()> onResults) : throttle_(throttle), onResults_(std::move(onResults)) {}

  void submit(ReadRequest request);
  // A read that has a result no longer touches its memory.
  std::vector<ReadResult> takeResults();
  // How long the slowest call now in the kernel has been there.
  Clock::duration longestCall();
  // How many bytes the kernel has returned.
  uint64_t bytesRead();
  // Fails what has not started with ECANCELED, and lets the threads end.
  void cancel();
  // Cancels, reports nothing more, and waits for every thread that is not in the kernel.
  void shutDown();

 private:
  struct Read;
  struct Chunk {
    std::shared_ptr<Read> read;
    size_t begin, end;
    Clock::time_point dueAt;
  };

  Clock::time_point reserveTime(const Read& read, size_t begin, size_t end, Clock::time_point now);
  void startThreads();
  void runThread(size_t thread);
  int serve(const Chunk& chunk, size_t thread, std::unique_lock<std::mutex>& lock);
  void endChunk(Read& read, int error);

  const Throttle throttle_;
  std::mutex mutex_;
  std::function<void()> onResults_;
  std::condition_variable workArrived_, cancellation_, checkEnded_;
  std::deque<Chunk> chunks_;
  std::vector<ReadResult> results_;
  std::array<std::optional<Clock::time_point>, kReadingThreads> inKernelSince_;
  Clock::time_point bookedUntil_;
  size_t threads_ = 0, idleThreads_ = 0, checking_ = 0;
  uint64_t bytesRead_ = 0;
  bool cancelled_ = false;
};

}  // namespace deltafin::io
