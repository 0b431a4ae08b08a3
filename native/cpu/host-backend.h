// The part of the CPU backend that is the same on every instruction set. Calls finish before they return.
#pragma once

#include "backend.h"
#include "cpu/memory.h"
#include "cpu/thread-pool.h"

namespace deltafin::cpu {

struct Workspace {
  explicit Workspace(int threads) : pool(threads) {}

  // Calls body(row, head) for each line of `shape`.
  template <typename Body>
  void forEachLine(const Tensor& shape, int64_t costPerColumn, const Body& body) {
    pool.forEach(shape.rows * shape.heads, shape.cols * costPerColumn,
                 [&](int64_t line, int) { body(line / shape.heads, line % shape.heads); });
  }

  ThreadPool pool;
  Scratch shared;
  Scratch perThread;
  Scratch unpacked;
};

class HostBackend : public Backend {
 public:
  explicit HostBackend(const BackendOptions& options);

  BackendInfo info() const final;
  DeviceMemory memory() final { return {0, 0}; }

  std::unique_ptr<Buffer> allocate(size_t bytes) final { return allocateBuffer(bytes); }
  std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes) final;
  void write(Address target, const void* source, size_t bytes) final { move(target.as(), source, bytes); }
  void read(Address source, void* target, size_t bytes) final { move(target, source.as(), bytes); }
  void copyBytes(Stream, Address target, Address source, size_t bytes) final { move(target.as(), source.as(), bytes); }

  uint64_t mark(Stream stream) final { return ++marks_[static_cast<size_t>(stream)]; }
  bool reached(Stream, uint64_t) final { return true; }
  void waitFor(Stream, uint64_t) final {}
  void holdUntil(Stream, uint64_t, Stream) final {}

  void fill(const Tensor& out, float value) final;
  void copy(const Tensor& out, const Tensor& x) final;
  void rotate(const Tensor& x, const Tensor& turns, bool adjacent) final;
  void route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias, float scaling) final;
  void argmax(const Tensor& out, const Tensor& x) final;
  void checkSpans(Stream, const Tensor& flag, Address source, const std::vector<Span>& spans,
                  const std::vector<uint32_t>& checksums) final;
  void unpackBlocks(Stream, const Tensor& flag, Address target, Address source, const std::vector<Span>& spans,
                    size_t blockBytes) final;

 protected:
  Workspace work_;

 private:
  void move(void* target, const void* source, size_t bytes);
  template <typename IsSound>
  void flagDamage(const Tensor& flag, const std::vector<Span>& spans, const IsSound& isSound);

  std::string instructionSet_;
  std::array<uint64_t, kStreams> marks_{};
};

// One for each file that includes kernels/vector-backend.h. The options name a thread count and an instruction set.
std::unique_ptr<Backend> createPortable(const BackendOptions& options);
std::unique_ptr<Backend> createAvx2(const BackendOptions& options);
std::unique_ptr<Backend> createAvx512(const BackendOptions& options);
std::unique_ptr<Backend> createNeon(const BackendOptions& options);

}  // namespace deltafin::cpu
