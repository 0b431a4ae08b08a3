// Chooses each buffer's residency set, and runs the heartbeat.
#include <algorithm>
#include <chrono>

#include "metal/residency.h"

namespace deltafin::metal {
namespace {

// A set holds a twentieth of the recommended working set, or one larger buffer.
constexpr size_t kSetsPerWorkingSet = 20;
// Metal's limit for one command queue.
constexpr size_t kMaxSets = 32;
constexpr std::chrono::milliseconds kHeartbeat{500};

}  // namespace

Residency::Residency(Device& device) : device_(device), bytesPerSet_(device.memory().total / kSetsPerWorkingSet) {
  if (addSet()) heartbeat_ = std::thread([this] { beat(); });
}

Residency::~Residency() {
  if (!heartbeat_.joinable()) return;
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    closing_ = true;
  }
  closed_.notify_one();
  heartbeat_.join();
}

Residency::Resident Residency::keep(std::unique_ptr<Allocation> allocation, size_t bytes) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (sets_.empty()) return {allocation.release(), Release{nullptr, 0, bytes}};
  const size_t set = chooseSet(bytes);
  sets_[set].members->add(*allocation);
  sets_[set].bytes += bytes;
  return {allocation.release(), Release{this, set, bytes}};
}

void Residency::Release::operator()(Allocation* allocation) const {
  const std::unique_ptr<Allocation> owned(allocation);
  if (!residency) return;
  const std::lock_guard<std::mutex> lock(residency->mutex_);
  residency->sets_[set].members->remove(*allocation);
  residency->sets_[set].bytes -= bytes;
}

bool Residency::addSet() {
  std::unique_ptr<ResidencySet> members = sets_.size() < kMaxSets ? device_.newResidencySet() : nullptr;
  if (!members) return false;
  sets_.push_back({std::move(members), 0});
  return true;
}

// The emptiest set, unless the buffer would overfill it and another set can be made.
size_t Residency::chooseSet(size_t bytes) {
  const auto isEmptier = [](const Set& a, const Set& b) { return a.bytes < b.bytes; };
  const size_t emptiest = std::min_element(sets_.begin(), sets_.end(), isEmptier) - sets_.begin();
  const size_t held = sets_[emptiest].bytes;
  return held > 0 && held + bytes > bytesPerSet_ && addSet() ? sets_.size() - 1 : emptiest;
}

void Residency::beat() {
  std::unique_lock<std::mutex> lock(mutex_);
  while (!closed_.wait_for(lock, kHeartbeat, [this] { return closing_; })) {
    for (Set& set : sets_) {
      if (set.bytes > 0) set.members->request();
    }
  }
}

}  // namespace deltafin::metal
