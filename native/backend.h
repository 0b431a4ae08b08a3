// The one interface that every compute backend implements. gpu-worker/backend/backend.ts defines each operation.
// The addon glue has checked all arguments before a backend sees them. Failures are std::runtime_error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace deltafin {

enum class Stream { compute = 0, transfer = 1, download = 2 };
constexpr int kStreams = 3;
enum class ElementType { f32 = 4, bf16 = 2, i8 = 1 };
enum class Elementwise { add = 0, multiply = 1, sigmoidGate = 2, siluGate = 3, situ = 4, geluTanh = 5, geluErf = 6 };

// Destroying a buffer is safe while queued work still uses it.
struct Buffer {
  virtual ~Buffer() = default;
  std::byte* data = nullptr;  // As the backend's kernels and copies address it.
  size_t bytes = 0;
  bool wrapped = false;
};

struct Address {
  Buffer* buffer = nullptr;
  size_t offset = 0;

  template <typename T = std::byte>
  T* as() const {
    return reinterpret_cast<T*>(buffer->data + offset);
  }
};

// Where a packed matrix lies in its buffer, and how many BF16 values it holds. packing/weight-format.h has the format.
struct Packing {
  size_t offset = 0, bytes = 0;
  int64_t values = 0;
};

struct Tensor : Address {
  ElementType type = ElementType::f32;
  int64_t rows = 0, heads = 0, cols = 0;
  int64_t rowStride = 0, headStride = 0;  // In elements.
  Packing packing;                        // If it is used, `offset` counts bytes of the unpacked matrix.

  bool isPacked() const { return packing.bytes > 0; }

  template <typename T = float>
  T* at(int64_t row, int64_t head = 0) const {
    return as<T>() + row * rowStride + head * headStride;
  }
};

struct SituCaps {
  float gate, up;
};

struct Copy {
  Tensor out, x;  // Both are contiguous.
};

// Consecutive rows of one sequence.
struct Run {
  int64_t row, rows;

  Tensor rowsOf(Tensor tensor) const {
    tensor.offset += row * tensor.rowStride * sizeof(float);
    tensor.rows = rows;
    return tensor;
  }
};

// The state is contiguous, except for the history of a convolution that has only this run.
struct StateRun : Run {
  Tensor state;
  bool readOnly;
};

// The rows stand at the last positions of `keys`. The runs of one call have keys of one width and one stride.
struct KeyRun : Run {
  Tensor keys;

  Tensor valuesFor(const Tensor& out) const {
    Tensor values = keys;
    values.cols = out.cols;
    return values;
  }
};

struct DeltaScan {
  Tensor out, q, k, v, forget, beta, bias, rate;
  float lowerBound;

  DeltaScan over(const Run& run) const {
    const auto own = [&](const Tensor& tensor) { return run.rowsOf(tensor); };
    return {own(out), own(q), own(k), own(v), own(forget), own(beta), bias, rate, lowerBound};
  }
};

// w1 (gate), w2 (down) and w3 (up) follow each other. Each is 16 blocks that hold a sixteenth of its packed rows
// apiece, then one block with all of its scales.
constexpr int kWeightBlocks = 16;
constexpr int kBlocksPerMatrix = kWeightBlocks + 1;
constexpr int kBlocksPerExpert = 3 * kBlocksPerMatrix;

// Some bytes of a buffer. Both numbers are multiples of 16.
struct Span {
  size_t offset, bytes;
};
constexpr int kMaxSpans = 64;

// Blocks, each with its CRC32C or 0.
struct CheckJob {
  Address source;
  std::vector<Span> spans;
  std::vector<uint32_t> checksums;
};

// Packed blocks that are to be unpacked one after another at `target`.
struct UnpackJob {
  Address target, source;
  std::vector<Span> spans;
};

struct ExpertJob {
  std::array<Address, kBlocksPerExpert> blocks;
  std::vector<int32_t> outputs;
};

struct BackendInfo {
  std::string description;
  bool sharesHostMemory;
  size_t maxBufferBytes;
  bool multipliesPacked = false;
  bool unpacksBlocks = false;
  bool integrated = false;
  std::string uuid = "", architecture = "";
};

struct ListedGpu {
  int ordinal;
  std::string description, uuid, architecture;
  size_t totalBytes;
  bool integrated;
  std::string problem;
};

struct DeviceMemory {
  size_t free, total;
  size_t unpinnedBytes = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Comes before every other call, destruction included, since a thread may hold backends on several devices.
  virtual void makeCurrent() {}
  virtual BackendInfo info() const = 0;
  virtual DeviceMemory memory() = 0;

  virtual std::unique_ptr<Buffer> allocate(size_t bytes) = 0;
  virtual std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes) = 0;
  virtual void write(Address target, const void* source, size_t bytes) = 0;
  virtual void read(Address source, void* target, size_t bytes) = 0;
  virtual void copyBytes(Stream stream, Address target, Address source, size_t bytes) = 0;

  virtual uint64_t mark(Stream stream) = 0;
  virtual bool reached(Stream stream, uint64_t mark) = 0;
  virtual void waitFor(Stream stream, uint64_t mark) = 0;
  virtual void holdUntil(Stream stream, uint64_t mark, Stream marked) = 0;

  virtual void fill(const Tensor& out, float value) = 0;
  virtual void copy(const Tensor& out, const Tensor& x) = 0;
  virtual void elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) = 0;
  virtual void rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) = 0;
  virtual void layerNorm(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias,
                         float epsilon) = 0;
  virtual void matmul(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
                      bool accumulate) = 0;
  virtual void depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) = 0;
  virtual void shortConvRuns(const Tensor& out, const Tensor& x, const Tensor& taps,
                             const std::vector<StateRun>& runs) = 0;
  virtual void deltaScanRuns(const DeltaScan& scan, const std::vector<StateRun>& runs) = 0;
  virtual void attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
                      bool causal) = 0;
  virtual void selectKeys(const Tensor& ids, const Tensor& q, const Tensor& weights, const Tensor& keys) = 0;
  virtual void attendSelected(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values,
                              const Tensor& ids, float scale) = 0;
  virtual void rotate(const Tensor& x, const Tensor& turns, bool adjacent) = 0;
  virtual void route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias,
                     float scaling) = 0;
  virtual void experts(const Tensor& out, const Tensor& x, const std::vector<ExpertJob>& jobs, int64_t inner,
                       SituCaps caps) = 0;
  virtual void combine(const Tensor& out, const Tensor& outputs, const Tensor& shares) = 0;
  virtual void argmax(const Tensor& out, const Tensor& x) = 0;

  // A backend that pays for each launch overrides these.
  virtual void copyEach(const std::vector<Copy>& copies) {
    for (const auto& [out, x] : copies) copy(out, x);
  }
  virtual void attendRuns(const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs, float scale) {
    for (const KeyRun& run : runs) attend(run.rowsOf(out), run.rowsOf(q), run.keys, run.valuesFor(out), scale, true);
  }
  virtual void selectKeysRuns(const Tensor& ids, const Tensor& q, const Tensor& weights,
                              const std::vector<KeyRun>& runs) {
    for (const KeyRun& run : runs) selectKeys(run.rowsOf(ids), run.rowsOf(q), run.rowsOf(weights), run.keys);
  }
  virtual void attendSelectedRuns(const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs,
                                  const Tensor& ids, float scale) {
    for (const KeyRun& run : runs) {
      attendSelected(run.rowsOf(out), run.rowsOf(q), run.keys, run.valuesFor(out), run.rowsOf(ids), scale);
    }
  }

  // A backend whose info has `unpacksBlocks` overrides the first two of these, or the last two.
  virtual void checkSpans(Stream, const Tensor& /*flag*/, Address /*source*/, const std::vector<Span>&,
                          const std::vector<uint32_t>& /*checksums*/) {}
  virtual void unpackBlocks(Stream, const Tensor& /*flag*/, Address /*target*/, Address /*source*/,
                            const std::vector<Span>&, size_t /*blockBytes*/) {}
  virtual void checkEach(Stream stream, const Tensor& flag, const std::vector<CheckJob>& jobs) {
    for (const CheckJob& job : jobs) checkSpans(stream, flag, job.source, job.spans, job.checksums);
  }
  virtual void unpackEach(Stream stream, const Tensor& flag, const std::vector<UnpackJob>& jobs, size_t blockBytes) {
    for (const UnpackJob& job : jobs) unpackBlocks(stream, flag, job.target, job.source, job.spans, blockBytes);
  }
};

struct BackendOptions {
  int threads = 0;
  int ordinal = 0;
  std::string instructionSet;
  size_t pinLimitBytes = 0;
};

// Each addon links the shared glue with one definition of these.
std::unique_ptr<Backend> createBackend(const BackendOptions& options);
std::vector<std::string> instructionSets();
std::vector<ListedGpu> listGpus();

}  // namespace deltafin
