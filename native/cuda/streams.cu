// Marks as pooled events, and staging as a ring of pinned sections.
#include <cstring>

#include "cuda/device-math.cuh"
#include "cuda/populate.h"
#include "cuda/streams.cuh"

namespace deltafin::cuda {
namespace {

cudaEvent_t createEvent() {
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return event;
}

__global__ void copyWords(uint32_t* target, const uint32_t* source, int words) {
  if (globalThread() < words) target[globalThread()] = source[globalThread()];
}

}  // namespace

MarkedStream::MarkedStream() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream"); }

MarkedStream::~MarkedStream() {
  for (cudaEvent_t event : pending_) cudaEventDestroy(event);
  for (cudaEvent_t event : spare_) cudaEventDestroy(event);
  cudaStreamDestroy(stream_);
}

uint64_t MarkedStream::mark() {
  if (spare_.empty()) reached(reached_ + pending_.size());  // Recycles the events that have passed.
  if (spare_.empty()) spare_.push_back(createEvent());
  check(cudaEventRecord(spare_.back(), stream_), "mark a stream");
  pending_.push_back(spare_.back());
  spare_.pop_back();
  return reached_ + pending_.size();
}

bool MarkedStream::reached(uint64_t mark) {
  while (reached_ < mark) {
    const cudaError_t status = cudaEventQuery(eventOf(reached_ + 1));
    if (status == cudaErrorNotReady) {
      cudaGetLastError();  // Not a failure, so no launch may find it.
      return false;
    }
    check(status, "finish its work");
    retire();
  }
  return true;
}

void MarkedStream::waitFor(uint64_t mark) {
  if (mark > reached_) check(cudaEventSynchronize(eventOf(mark)), "finish its work");
  while (reached_ < mark) retire();
}

void MarkedStream::holdUntil(const MarkedStream& other, uint64_t mark) {
  if (mark > other.reached_) check(cudaStreamWaitEvent(stream_, other.eventOf(mark)), "order its streams");
}

void MarkedStream::retire() {
  spare_.push_back(pending_.front());
  pending_.pop_front();
  reached_++;
}

Staging::Staging(cudaStream_t stream) : stream_(stream) {
  check(cudaHostAlloc(&pinned_, kSections * kSectionBytes, cudaHostAllocMapped), "pin its staging memory");
  for (cudaEvent_t& event : drained_) event = createEvent();
}

Staging::~Staging() {
  cudaStreamSynchronize(stream_);
  for (cudaEvent_t event : drained_) cudaEventDestroy(event);
  cudaFreeHost(pinned_);
}

void Staging::write(std::byte* device, const std::byte* host, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kSectionBytes) {
    const size_t length = std::min(kSectionBytes, bytes - done);
    std::byte* staged = reserve(length);
    std::memcpy(staged, host + done, length);
    transfer(device + done, staged, length);
  }
}

void Staging::read(std::byte* host, const std::byte* device, size_t bytes) {
  populate(host, bytes);  // A large target is usually new, and its page faults take far longer than the copy.
  for (size_t done = 0; done < bytes; done += kSectionBytes) {
    const size_t length = std::min(kSectionBytes, bytes - done);
    std::byte* staged = reserve(length);
    transfer(staged, device + done, length);
    check(cudaStreamSynchronize(stream_), "finish its work");
    std::memcpy(host + done, staged, length);
  }
}

std::byte* Staging::reserve(size_t bytes) {
  if (used_ + bytes > kSectionBytes) {
    check(cudaEventRecord(drained_[section_], stream_), "mark a stream");
    section_ = (section_ + 1) % kSections;
    used_ = 0;
    check(cudaEventSynchronize(drained_[section_]), "finish its work");
  }
  std::byte* start = pinned_ + section_ * kSectionBytes + used_;
  used_ += divideUp(bytes, 256) * 256;
  return start;
}

// A small transfer is a kernel, because the copy engine would put it behind every queued expert upload.
void Staging::transfer(std::byte* target, const std::byte* source, size_t bytes) const {
  constexpr size_t kLargestKernelCopy = 1 << 20;
  constexpr int kThreads = 256;
  const bool inWords = (reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source) | bytes) % 4 == 0;
  if (!inWords || bytes > kLargestKernelCopy) {
    return check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_), "copy memory");
  }
  const int words = static_cast<int>(bytes / 4);
  copyWords<<<divideUp(words, kThreads), kThreads, 0, stream_>>>(reinterpret_cast<uint32_t*>(target),
                                                                 reinterpret_cast<const uint32_t*>(source), words);
  check(cudaGetLastError(), "copy memory");
}

}  // namespace deltafin::cuda
