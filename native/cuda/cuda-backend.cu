// The CUDA backend: opens a GPU, owns its memory and streams, and hands each operation to its launcher.
#include "cuda/operations.cuh"
#include "cuda/populate.h"
#include "cuda/streams.cuh"

namespace deltafin {
namespace cuda {
namespace {

constexpr size_t kScratchBytes = 256 << 20;
constexpr int kOldestMajor = 8;

std::string megabytes(size_t bytes) { return std::to_string(divideUp(bytes, 1000000)) + " MB"; }
std::string versionName(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

DeviceMemory deviceMemory() {
  DeviceMemory memory{};
  check(cudaMemGetInfo(&memory.free, &memory.total), "measure the GPU's memory");
  return memory;
}

struct DeviceBuffer final : Buffer {
  explicit DeviceBuffer(size_t size) {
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
    cudaDeviceSynchronize();
    cudaFree(data);
  }
};

struct PinnedBuffer final : Buffer {
  PinnedBuffer(std::byte* host, size_t size) {
    populate(host, size);
    check(cudaHostRegister(host, size, cudaHostRegisterDefault), ("pin " + megabytes(size) + " of RAM").c_str());
    data = host;
    bytes = size;
    wrapped = true;
  }
  ~PinnedBuffer() override {
    cudaDeviceSynchronize();
    cudaHostUnregister(data);
  }
};

void requireDriver() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw std::runtime_error("no NVIDIA driver is installed");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    throw std::runtime_error("the NVIDIA driver supports CUDA " + versionName(driver) +
                             ", but deltafin was built with " + versionName(CUDART_VERSION) + "; update the driver");
  }
}

cudaDeviceProp openDevice(int ordinal) {
  requireDriver();
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) throw std::runtime_error("no NVIDIA GPU was found");
  check(status, "start");
  if (ordinal < 0 || ordinal >= count) {
    throw std::runtime_error("there is no NVIDIA GPU " + std::to_string(ordinal) + "; this machine has " +
                             std::to_string(count) + ", numbered from 0");
  }
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, ordinal), "describe the GPU");
  if (device.major < kOldestMajor) {
    throw std::runtime_error(std::string(device.name) + " has no BF16 tensor cores; CUDA needs compute capability 8.0");
  }
  check(cudaSetDevice(ordinal), "open the GPU");
  return device;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const cudaDeviceProp& device)
      : info_{device.name, false, device.totalGlobalMem},
        workspace_{compute_.handle(), scratch_.data, scratch_.bytes, device.multiProcessorCount} {}

  BackendInfo info() const override { return info_; }
  DeviceMemory memory() override { return deviceMemory(); }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return std::make_unique<DeviceBuffer>(bytes); }
  std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes) override {
    return std::make_unique<PinnedBuffer>(host, bytes);
  }
  void write(Address target, const void* source, size_t bytes) override {
    staging_.write(target.as(), static_cast<const std::byte*>(source), bytes);
  }
  void read(Address source, void* target, size_t bytes) override {
    staging_.read(static_cast<std::byte*>(target), source.as(), bytes);
  }
  void copyBytes(Stream stream, Address target, Address source, size_t bytes) override {
    check(cudaMemcpyAsync(target.as(), source.as(), bytes, cudaMemcpyDefault, streamOf(stream).handle()),
          "copy memory");
  }

  uint64_t mark(Stream stream) override { return streamOf(stream).mark(); }
  bool reached(Stream stream, uint64_t mark) override { return streamOf(stream).reached(mark); }
  void waitFor(Stream stream, uint64_t mark) override { streamOf(stream).waitFor(mark); }
  void holdUntil(Stream stream, uint64_t markOfOtherStream) override {
    streamOf(stream).holdUntil(stream == Stream::compute ? transfer_ : compute_, markOfOtherStream);
  }

  void fill(const Tensor& out, float value) override { cuda::fill(workspace_, View(out), value); }
  void copy(const Tensor& out, const Tensor& x) override { cuda::copy(workspace_, View(out), View(x)); }
  void elementwise(Elementwise kind, const Tensor& out, const Tensor& a, const Tensor& b, SituCaps caps) override {
    cuda::elementwise(workspace_, kind, View(out), View(a), View(b), caps);
  }
  void rmsNorm(const Tensor& out, const Tensor& x, const Tensor& weight, float epsilon) override {
    cuda::rmsNorm(workspace_, View(out), View(x), View(weight), epsilon);
  }
  void matmul(const Tensor& out, const Tensor& x, const Tensor& weights, const Tensor* scales,
              bool accumulate) override {
    cuda::matmul(workspace_, View(out), View(x), weights, scales, accumulate);
  }
  void depthMix(const Tensor& out, const Tensor& sources, const Tensor& query, float epsilon) override {
    cuda::depthMix(workspace_, View(out), View(sources), View(query), epsilon);
  }
  void shortConv(const Tensor& out, const Tensor& x, const Tensor& taps, const Tensor& history) override {
    cuda::shortConv(workspace_, View(out), View(x), View(taps), View(history));
  }
  void deltaScan(const DeltaScan& scan) override { cuda::deltaScan(workspace_, scan); }
  void attend(const Tensor& out, const Tensor& q, const Tensor& keys, const Tensor& values, float scale,
              bool causal) override {
    cuda::attend(workspace_, View(out), View(q), View(keys), View(values), scale, causal);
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
  void checkBlocks(Stream stream, const Tensor& flag, Address first, size_t blockBytes,
                   const std::vector<uint32_t>& checksums) override {
    Workspace onStream = workspace_;
    onStream.stream = streamOf(stream).handle();
    cuda::checkBlocks(onStream, View(flag), first.as(), blockBytes, checksums);
  }

 private:
  MarkedStream& streamOf(Stream stream) { return stream == Stream::compute ? compute_ : transfer_; }

  const BackendInfo info_;
  MarkedStream compute_, transfer_;
  Staging staging_{compute_.handle()};
  DeviceBuffer scratch_{kScratchBytes};
  const Workspace workspace_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> createBackend(const BackendOptions& options) {
  return std::make_unique<cuda::CudaBackend>(cuda::openDevice(options.ordinal));
}

std::vector<std::string> instructionSets() { return {}; }

}  // namespace deltafin
