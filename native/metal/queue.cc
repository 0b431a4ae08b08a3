// Fills, commits and retires command buffers, and frees memory only after the last launch that uses it.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "metal/queue.h"

namespace deltafin::metal {
namespace {

// The GPU starts on a command buffer only once it is committed, so even small launches do not wait for long.
constexpr int kLaunchesPerCommandBuffer = 128;

// The largest box of a grid's threadgroups that one command buffer may hold, filled along x, then y, then z.
Geometry largestPartOf(Geometry grid, Work limit) {
  const Work& each = grid.workPerGroup;
  const double share = std::max({each.flops / limit.flops, each.loadedBytes / limit.loadedBytes, 1e-18});
  uint64_t room = static_cast<uint64_t>(1 / share);
  for (uint32_t* extent : {&grid.x, &grid.y, &grid.z}) {
    const uint32_t whole = *extent;
    *extent = static_cast<uint32_t>(std::clamp<uint64_t>(room, 1, whole));
    room /= whole;
  }
  return grid;
}

}  // namespace

struct Queue::TrackedBuffer final : Buffer {
  ~TrackedBuffer() override { queue->release(*this); }

  std::shared_ptr<Queue> queue;
  Residency::Resident allocation;
  Serial lastUse = 0;
};

Queue::~Queue() { finishThrough(newest()); }

std::unique_ptr<Buffer> Queue::allocate(size_t bytes) {
  finishReady();
  return track(device_->allocate(bytes), bytes, false);
}

std::unique_ptr<Buffer> Queue::wrap(std::byte* host, size_t bytes) {
  return track(device_->wrap(host, bytes), bytes, true);
}

std::unique_ptr<Buffer> Queue::track(std::unique_ptr<Allocation> allocation, size_t bytes, bool wrapped) {
  auto buffer = std::make_unique<TrackedBuffer>();
  buffer->queue = shared_from_this();
  buffer->data = allocation->data;
  buffer->bytes = bytes;
  buffer->wrapped = wrapped;
  buffer->allocation = residency_.keep(std::move(allocation), bytes);
  return buffer;
}

void Queue::release(TrackedBuffer& buffer) {
  if (buffer.lastUse <= finished_) return;
  // Wrapped memory goes back to its owner as soon as this returns.
  if (buffer.wrapped) return finishThrough(buffer.lastUse);
  inFlight_[buffer.lastUse - finished_ - 1].retired.push_back(std::move(buffer.allocation));
}

void Queue::encodeGrid(Launch launch, std::initializer_list<Address> buffers) {
  for (const Address& address : buffers) {
    launch.bindings.push_back({static_cast<TrackedBuffer*>(address.buffer)->allocation.get(), address.offset});
  }
  const Geometry whole = launch.geometry;
  const Geometry part = largestPartOf(whole, device_->maxCommandBufferWork());
  GridOrigin& at = launch.origin;
  for (at.z = 0; at.z < whole.z; at.z += part.z) {
    for (at.y = 0; at.y < whole.y; at.y += part.y) {
      for (at.x = 0; at.x < whole.x; at.x += part.x) {
        launch.geometry.x = std::min(part.x, whole.x - at.x);
        launch.geometry.y = std::min(part.y, whole.y - at.y);
        launch.geometry.z = std::min(part.z, whole.z - at.z);
        encode(launch, buffers);
        launch.order = Order::besideEarlier;
      }
    }
  }
}

void Queue::encode(const Launch& launch, std::initializer_list<Address> buffers) {
  const Geometry& grid = launch.geometry;
  const Work work = grid.workPerGroup * (double(grid.x) * grid.y * grid.z);
  if ((openWork_ + work).exceeds(device_->maxCommandBufferWork())) submit();
  if (openLaunches_ == 0) inFlight_.push_back({device_->begin(), {}});
  ++openLaunches_;
  openWork_ = openWork_ + work;
  inFlight_.back().commands->encode(launch);
  for (const Address& address : buffers) static_cast<TrackedBuffer*>(address.buffer)->lastUse = newest();
  if (openLaunches_ == kLaunchesPerCommandBuffer) submit();
}

Serial Queue::submit() {
  openWork_ = {};
  if (std::exchange(openLaunches_, 0) > 0) inFlight_.back().commands->commit();
  return newest();
}

bool Queue::reached(Serial serial) {
  finishReady();
  throwIfFailed();
  return serial <= finished_;
}

void Queue::waitFor(Serial serial) {
  finishThrough(serial);
  throwIfFailed();
}

bool Queue::inUse(const Buffer& buffer) {
  finishReady();
  return static_cast<const TrackedBuffer&>(buffer).lastUse > finished_;
}

void Queue::finishOldest() {
  const std::string failure = inFlight_.front().commands->wait();
  if (failure_.empty()) failure_ = failure;
  inFlight_.pop_front();
  ++finished_;
}

void Queue::finishReady() {
  const Serial committed = newest() - (openLaunches_ > 0 ? 1 : 0);
  while (finished_ < committed && inFlight_.front().commands->finished()) finishOldest();
}

void Queue::finishThrough(Serial serial) {
  if (serial == newest()) submit();
  while (finished_ < serial) finishOldest();
}

void Queue::throwIfFailed() {
  if (failure_.empty()) return;
  // Work queued behind a failure may fail too, and must not be blamed on the next request.
  finishThrough(newest());
  throw std::runtime_error("the GPU failed: " + std::exchange(failure_, {}));
}

}  // namespace deltafin::metal
