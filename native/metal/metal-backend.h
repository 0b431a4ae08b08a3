// The Metal backend. memory.cc moves bytes and keeps marks; the other files lay out the launches.
#pragma once

#include <algorithm>
#include <map>

#include "metal/queue.h"

namespace deltafin::metal {

inline uint32_t narrow(int64_t value) { return static_cast<uint32_t>(value); }
inline uint32_t groupsOf(int64_t count, int64_t perGroup) { return narrow((count + perGroup - 1) / perGroup); }
inline Strides stridesOf(const Tensor& tensor) { return {uint64_t(tensor.rowStride), uint64_t(tensor.headStride)}; }
inline Address advanced(Address address, size_t bytes) { return {address.buffer, address.offset + bytes}; }

inline Address rowOf(const Tensor& tensor, int64_t row) {
  return advanced(tensor, row * tensor.rowStride * sizeof(float));
}

inline Tensor contiguous(Address address, int64_t rows, int64_t heads, int64_t cols) {
  Tensor tensor;
  static_cast<Address&>(tensor) = address;
  tensor.rows = rows;
  tensor.heads = heads;
  tensor.cols = tensor.headStride = cols;
  tensor.rowStride = heads * cols;
  return tensor;
}

// As in MLA, whose values are the first columns of its keys.
inline bool valuesLieInKeys(const Tensor& keys, const Tensor& values) {
  return values.buffer == keys.buffer && values.offset == keys.offset && values.cols <= keys.cols &&
         values.rowStride == keys.rowStride && (keys.heads == 1 || values.headStride == keys.headStride);
}

// An offset is bound at the word below it, and the kernel is told the skew.
inline Address wordBelow(Address address) { return {address.buffer, address.offset / 4 * 4}; }
inline uint32_t skewOf(Address address) { return address.offset % 4; }

inline Work loads(double bytes) { return {0, bytes}; }

// A thread for each column of each head of each row.
inline Geometry pointwise(int64_t rows, int64_t heads, int64_t cols, Work perThread) {
  const uint32_t threads = std::min(kPlainThreads, groupsOf(cols, kSimdWidth) * kSimdWidth);
  return {groupsOf(cols, threads), narrow(heads), narrow(rows), threads, perThread * threads};
}

// A kernel binds only 31 buffers, so each sequence has a launch of its own. Only the first waits; all then run
// together.
inline Order orderOf(size_t index) { return index == 0 ? Order::afterEarlier : Order::besideEarlier; }

// Operations that need scratch memory work in batches of about this size.
constexpr int64_t kScratchBytes = 32 << 20;

class MetalBackend final : public Backend {
 public:
  MetalBackend(std::shared_ptr<Device> device, KernelSet kernels)
      : queue_(std::make_shared<Queue>(std::move(device))), kernels_(kernels) {}

  BackendInfo info() const override;
  DeviceMemory memory() override { return queue_->device().memory(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return queue_->allocate(bytes); }
  std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes) override { return queue_->wrap(host, bytes); }
  void write(Address target, const void* source, size_t bytes) override;
  void read(Address source, void* target, size_t bytes) override;
  void copyBytes(Stream stream, Address target, Address source, size_t bytes) override;

  uint64_t mark(Stream stream) override;
  bool reached(Stream stream, uint64_t mark) override { return queue_->reached(serialOf(stream, mark)); }
  void waitFor(Stream stream, uint64_t mark) override { queue_->waitFor(serialOf(stream, mark)); }
  // With nothing to upload, all streams share one queue, where later work always follows a mark.
  void holdUntil(Stream, uint64_t, Stream) override {}

  void fill(const Tensor& out, float value) override;
  void copy(const Tensor& out, const Tensor& x) override;
  void elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) override;
  void rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) override;
  void matmul(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
              bool accumulate) override;
  void depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) override;
  void copyEach(const std::vector<Copy>& copies) override;
  void shortConvRuns(const Tensor& out, const Tensor& x, const Tensor& taps,
                     const std::vector<StateRun>& runs) override;
  void deltaScanRuns(const DeltaScan& scan, const std::vector<StateRun>& runs) override;
  void attendRuns(const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs, float scale) override;
  void attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
              bool causal) override;
  void rotate(const Tensor& x, const Tensor& turns, bool adjacent) override;
  void route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias, float scaling) override;
  void experts(const Tensor& out, const Tensor& x, const std::vector<ExpertJob>& jobs, int64_t inner,
               SituCaps caps) override;
  void combine(const Tensor& out, const Tensor& outputs, const Tensor& shares) override;
  void argmax(const Tensor& out, const Tensor& x) override;
  void layerNorm(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias, float epsilon) override;
  void selectKeys(const Tensor& ids, const Tensor& q, const Tensor& weights, const Tensor& keys) override;
  void attendSelected(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, const Tensor& ids,
                      float scale) override;

 private:
  struct Marks {
    uint64_t issued = 0;
    std::map<uint64_t, Serial> pending;  // A mark that is not here has been reached.
  };

  struct Attention {
    Tensor out, q, keys, values;
  };

  void attendEach(const std::vector<Attention>& attentions, float scale, bool causal);
  void scanRun(const DeltaScan& scan, const Tensor& state, bool readOnly, Order order);
  Serial serialOf(Stream stream, uint64_t mark) const;
  void multiplyByPanels(const Tensor& out, const Tensor& x, const Tensor& packed, bool accumulate);
  // Working memory for one operation. The next operation overwrites it.
  Address scratch(size_t bytes);

  std::shared_ptr<Queue> queue_;
  KernelSet kernels_;
  std::array<Marks, kStreams> marks_;
  std::unique_ptr<Buffer> scratch_;
  std::unique_ptr<Buffer> gathered_;  // One row's selected keys.
  std::unique_ptr<Buffer> staging_;
  size_t stagedBytes_ = 0;
};

}  // namespace deltafin::metal
