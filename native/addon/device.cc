// The lifetime of a backend and its buffers.
#include "addon/device.h"

namespace deltafin::addon {

constexpr size_t kWrapAlignment = 16384;

Device::Device(const BackendOptions& options) : backend_(createBackend(options)), info_(backend_->info()) {}

Device::~Device() {
  backend_->makeCurrent();
  drain();
}

int64_t Device::allocate(size_t bytes) {
  requireBufferSize(bytes);
  return add({nullptr, backend_->allocate(bytes)});
}

int64_t Device::wrap(std::byte* host, size_t bytes, std::shared_ptr<void> owner) {
  requireBufferSize(bytes);
  require(reinterpret_cast<uintptr_t>(host) % kWrapAlignment == 0 && bytes % kWrapAlignment == 0,
          "the memory's address and length must be multiples of 16 KiB");
  auto buffer = backend_->wrap(host, bytes);
  buffer->wrapped = true;
  return add({std::move(owner), std::move(buffer)});
}

void Device::free(int64_t handle) {
  const Buffer* buffer = find(handle);
  require(buffer != nullptr, "the handle names no live buffer");
  if (buffer->wrapped) drain();  // The collector may take the memory as soon as we let go.
  buffers_.erase(handle);
}

Buffer* Device::find(int64_t handle) const {
  const auto found = buffers_.find(handle);
  return found == buffers_.end() ? nullptr : found->second.buffer.get();
}

uint64_t Device::mark(Stream stream) { return latestMarks_[static_cast<size_t>(stream)] = backend_->mark(stream); }

void Device::requireBufferSize(size_t bytes) const {
  if (bytes > 0 && bytes <= info_.maxBufferBytes) return;
  throw ArgumentError("a buffer holds 1 to " + std::to_string(info_.maxBufferBytes) + " bytes, not " +
                      std::to_string(bytes));
}

int64_t Device::add(Entry entry) {
  buffers_.emplace(++latestHandle_, std::move(entry));
  return latestHandle_;
}

void Device::drain() {
  for (const Stream stream : {Stream::transfer, Stream::compute, Stream::download}) {
    try {
      backend_->waitFor(stream, mark(stream));
    } catch (const std::runtime_error&) {
      // A failed device runs nothing more, and its buffers must still be released.
    }
  }
}

}  // namespace deltafin::addon
