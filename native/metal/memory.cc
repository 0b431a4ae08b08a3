// The Metal backend's reads, writes and copies, and the marks that name points in its queue.
#include <cstring>

#include "metal/metal-backend.h"

namespace deltafin::metal {
namespace {

constexpr size_t kStagingBytes = 4 << 20;
constexpr size_t kScratchStep = 1 << 20;

}  // namespace

void MetalBackend::write(Address target, const void* source, size_t bytes) {
  if (bytes > kStagingBytes && queue_->inUse(*target.buffer)) queue_->waitFor(queue_->submit());
  if (!queue_->inUse(*target.buffer)) {
    std::memcpy(target.as(), source, bytes);
    return;
  }
  // Queued work must still see the old bytes, so the new ones wait their turn in a staging buffer.
  if (staging_ && !queue_->inUse(*staging_)) stagedBytes_ = 0;
  if (!staging_ || stagedBytes_ + bytes > kStagingBytes) {
    staging_ = allocate(kStagingBytes);
    stagedBytes_ = 0;
  }
  const Address staged{staging_.get(), stagedBytes_};
  std::memcpy(staged.as(), source, bytes);
  stagedBytes_ += groupsOf(bytes, kBytesPerCopyThread) * kBytesPerCopyThread;
  copyBytes(Stream::compute, target, staged, bytes);
}

void MetalBackend::read(Address source, void* target, size_t bytes) {
  queue_->waitFor(queue_->submit());
  std::memcpy(target, source.as(), bytes);
}

// A kernel rather than a blit, which on macOS takes only whole words and would end the compute pass.
void MetalBackend::copyBytes(Stream, Address target, Address source, size_t bytes) {
  const int64_t threads = (bytes + kBytesPerCopyThread - 1) / kBytesPerCopyThread;
  queue_->launch(Kernel::copyBytes, pointwise(1, 1, threads, loads(kBytesPerCopyThread)),
                 CopyBytesArguments{bytes, skewOf(target), skewOf(source)}, {wordBelow(target), wordBelow(source)});
}

uint64_t MetalBackend::mark(Stream stream) {
  auto& [issued, pending] = marks_[static_cast<int>(stream)];
  const Serial serial = queue_->submit();
  while (!pending.empty() && queue_->reached(pending.begin()->second)) pending.erase(pending.begin());
  pending[++issued] = serial;
  return issued;
}

Serial MetalBackend::serialOf(Stream stream, uint64_t mark) const {
  const auto& pending = marks_[static_cast<int>(stream)].pending;
  const auto found = pending.find(mark);
  return found == pending.end() ? 0 : found->second;
}

Address MetalBackend::scratch(size_t bytes) {
  if (!scratch_ || scratch_->bytes < bytes) scratch_ = allocate(groupsOf(bytes, kScratchStep) * kScratchStep);
  return {scratch_.get(), 0};
}

}  // namespace deltafin::metal
