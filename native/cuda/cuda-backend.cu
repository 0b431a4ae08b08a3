// The CUDA backend: owns its memory and streams on one GPU, and hands each operation to its launcher. A process may
// have several, on one GPU or on many. All that they share is the pinning of host memory.
#include "cuda/gpus.cuh"
#include "cuda/operations.cuh"
#include "cuda/pinned-ranges.h"
#include "cuda/populate.h"
#include "cuda/streams.cuh"

namespace deltafin {
namespace cuda {
namespace {

constexpr size_t kScratchBytes = 256 << 20;

std::string megabytes(size_t bytes) { return std::to_string(divideUp(bytes, 1000000)) + " MB"; }

DeviceMemory deviceMemory() {
  DeviceMemory memory{};
  check(cudaMemGetInfo(&memory.free, &memory.total), "measure the GPU's memory");
  return memory;
}

class Streams {
 public:
  MarkedStream& operator[](Stream stream) { return streams_[static_cast<size_t>(stream)]; }

  // Waits for this backend's work only. A failure is left for the next call to report.
  void drain() const {
    for (const MarkedStream& stream : streams_) cudaStreamSynchronize(stream.handle());
  }

 private:
  std::array<MarkedStream, kStreams> streams_;
};

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(size_t size, const Streams& streams) : streams_(streams) {
    bytes = size;
    const cudaError_t status = cudaMalloc(&data, size);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw std::runtime_error("the GPU is out of memory: " + megabytes(size) + " more are needed and " +
                               megabytes(deviceMemory().free) + " are free");
    }
    check(status, "allocate memory");
  }
  ~DeviceBuffer() override {
    streams_.drain();
    cudaFree(data);
  }

 private:
  const Streams& streams_;
};

// Never destroyed, since a thread may close its backend while the process exits.
PinnedRanges& pinnedRanges() {
  static PinnedRanges* const ranges = new PinnedRanges;
  return *ranges;
}

// Pins memory for every GPU. It is unpinned through the same GPU, whichever backend lets go of it last.
PinnedRanges::Unpin pin(int ordinal, std::byte* host, size_t bytes) {
  populate(host, bytes);
  const cudaError_t status = cudaHostRegister(host, bytes, cudaHostRegisterPortable);
  // Drivers name a refusal in all of these ways. Any other error is a fault of the device or the caller.
  if (status == cudaErrorMemoryAllocation || status == cudaErrorInvalidValue || status == cudaErrorOperatingSystem ||
      status == cudaErrorNotSupported) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, ("pin " + megabytes(bytes) + " of RAM").c_str());
  return [=] {
    selectGpu(ordinal);
    if (cudaHostUnregister(host) != cudaSuccess) cudaGetLastError();
  };
}

// One backend's GPU, the most memory that it lets the process pin, and how much of what it has wrapped is not pinned.
struct Pinning {
  int ordinal;
  size_t limit, unpinned = 0;
};

// Some systems pin little: WSL2 allows about 1 GB. Memory that stays pageable still works, because the driver stages
// its copies through pinned memory of its own. The glue drains the streams before it destroys one of these.
class WrappedBuffer final : public Buffer {
 public:
  WrappedBuffer(std::byte* host, size_t size, Pinning& pinning)
      : pinning_(pinning),
        share_(pinnedRanges().acquire(host, size, pinning.limit, [&] { return pin(pinning.ordinal, host, size); })) {
    data = host;
    bytes = size;
    wrapped = true;
    if (!share_.isPinned) pinning_.unpinned += bytes;
  }
  ~WrappedBuffer() override {
    pinnedRanges().release(share_);
    selectGpu(pinning_.ordinal);  // Unpinning may have selected another.
    if (!share_.isPinned) pinning_.unpinned -= bytes;
  }

 private:
  Pinning& pinning_;
  const PinnedRanges::Share share_;
};

BackendInfo describe(const ListedGpu& gpu) {
  BackendInfo info{gpu.description, false, gpu.totalBytes};
  info.multipliesPacked = info.unpacksBlocks = true;
  info.integrated = gpu.integrated;
  info.uuid = gpu.uuid;
  info.architecture = gpu.architecture;
  return info;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const OpenGpu& gpu, size_t pinLimitBytes)
      : info_(describe(gpu.listed)),
        pinning_{gpu.listed.ordinal, pinLimitBytes},
        workspace_{streams_[Stream::compute].handle(), scratch_.data, scratch_.bytes, gpu.multiprocessors} {}

  void makeCurrent() override { selectGpu(pinning_.ordinal); }
  BackendInfo info() const override { return info_; }
  DeviceMemory memory() override {
    DeviceMemory memory = deviceMemory();
    memory.unpinnedBytes = pinning_.unpinned;
    return memory;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return std::make_unique<DeviceBuffer>(bytes, streams_); }
  std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes) override {
    return std::make_unique<WrappedBuffer>(host, bytes, pinning_);
  }
  void write(Address target, const void* source, size_t bytes) override {
    staging_.write(target.as(), static_cast<const std::byte*>(source), bytes);
  }
  void read(Address source, void* target, size_t bytes) override {
    staging_.read(static_cast<std::byte*>(target), source.as(), bytes);
  }
  void copyBytes(Stream stream, Address target, Address source, size_t bytes) override {
    check(cudaMemcpyAsync(target.as(), source.as(), bytes, cudaMemcpyDefault, streams_[stream].handle()),
          "copy memory");
  }

  uint64_t mark(Stream stream) override { return streams_[stream].mark(); }
  bool reached(Stream stream, uint64_t mark) override { return streams_[stream].reached(mark); }
  void waitFor(Stream stream, uint64_t mark) override { streams_[stream].waitFor(mark); }
  void holdUntil(Stream stream, uint64_t mark, Stream marked) override {
    streams_[stream].holdUntil(streams_[marked], mark);
  }

  void fill(const Tensor& out, float value) override { cuda::fill(workspace_, View(out), value); }
  void copy(const Tensor& out, const Tensor& x) override { cuda::copy(workspace_, View(out), View(x)); }
  void copyEach(const std::vector<Copy>& copies) override { cuda::copyEach(workspace_, copies); }
  void elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) override {
    cuda::elementwise(workspace_, kind, View(out), View(a), View(b), caps);
  }
  void rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) override {
    cuda::rmsNorm(workspace_, View(out), View(x), View(weight), epsilon);
  }
  void layerNorm(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias, float epsilon) override {
    cuda::layerNorm(workspace_, View(out), View(x), View(weight), View(bias), epsilon);
  }
  void matmul(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
              bool accumulate) override {
    if (weights.isPacked()) return cuda::packedMatmul(workspace_, View(out), View(x), weights, accumulate);
    cuda::matmul(workspace_, View(out), View(x), weights, scales, accumulate);
  }
  void depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) override {
    cuda::depthMix(workspace_, View(out), View(sources), View(query), epsilon);
  }
  void shortConvRuns(const Tensor& out, const Tensor& x, const Tensor& taps,
                     const std::vector<StateRun>& runs) override {
    cuda::shortConvRuns(workspace_, out, x, View(taps), runs);
  }
  void deltaScanRuns(const DeltaScan& all, const std::vector<StateRun>& runs) override {
    cuda::deltaScanRuns(workspace_, all, runs);
  }
  void attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
              bool causal) override {
    cuda::attend(workspace_, View(out), View(q), View(keys), View(values), scale, causal);
  }
  void selectKeys(const Tensor& ids, const Tensor& q, const Tensor& weights, const Tensor& keys) override {
    cuda::selectKeys(workspace_, View(ids), View(q), View(weights), View(keys));
  }
  void attendSelected(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, const Tensor& ids,
                      float scale) override {
    cuda::attendSelected(workspace_, View(out), View(q), View(keys), View(values), View(ids), scale);
  }
  void attendRuns(const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs, float scale) override {
    cuda::attendRuns(workspace_, out, q, runs, scale);
  }
  void selectKeysRuns(const Tensor& ids, const Tensor& q, const Tensor& weights,
                      const std::vector<KeyRun>& runs) override {
    cuda::selectKeysRuns(workspace_, ids, q, weights, runs);
  }
  void attendSelectedRuns(const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs, const Tensor& ids,
                          float scale) override {
    cuda::attendSelectedRuns(workspace_, out, q, runs, ids, scale);
  }
  void rotate(const Tensor& x, const Tensor& turns, bool adjacent) override {
    cuda::rotate(workspace_, View(x), View(turns), adjacent);
  }
  void route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias,
             float scaling) override {
    cuda::route(workspace_, View(ids), View(shares), View(logits), View(bias), scaling);
  }
  void experts(const Tensor& out, const Tensor& x, const std::vector<ExpertJob>& jobs, int64_t inner,
               SituCaps caps) override {
    cuda::experts(workspace_, View(out), View(x), jobs, static_cast<int>(inner), caps);
  }
  void combine(const Tensor& out, const Tensor& outputs, const Tensor& shares) override {
    cuda::combine(workspace_, View(out), View(outputs), View(shares));
  }
  void argmax(const Tensor& out, const Tensor& x) override { cuda::argmax(workspace_, View(out), View(x)); }
  void checkEach(Stream stream, const Tensor& flag, const std::vector<CheckJob>& jobs) override {
    cuda::checkEach(withoutScratch(stream), View(flag), jobs);
  }
  void unpackEach(Stream stream, const Tensor& flag, const std::vector<UnpackJob>& jobs, size_t blockBytes) override {
    cuda::unpackEach(withoutScratch(stream), View(flag), jobs, blockBytes);
  }

 private:
  // The scratch belongs to the compute stream's operations.
  Workspace withoutScratch(Stream stream) {
    return {streams_[stream].handle(), nullptr, 0, workspace_.multiprocessors};
  }

  const BackendInfo info_;
  Pinning pinning_;
  Streams streams_;
  Staging staging_{streams_[Stream::compute].handle()};
  DeviceBuffer scratch_{kScratchBytes, streams_};
  const Workspace workspace_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> createBackend(const BackendOptions& options) {
  return std::make_unique<cuda::CudaBackend>(cuda::openGpu(options.ordinal), options.pinLimitBytes);
}

std::vector<std::string> instructionSets() { return {}; }

}  // namespace deltafin
