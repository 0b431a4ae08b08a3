// This machine's end: a backend, behind the real addon glue, whose operations run in server.cc under qemu.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <filesystem>
#include <set>

#include "wire.h"

namespace bridge {
namespace {

constexpr size_t kPageBytes = 16384;

std::string serverPath() {
  Dl_info addon;
  dladdr(reinterpret_cast<void*>(&serverPath), &addon);
  return std::filesystem::path(addon.dli_fname).replace_filename("native/arm64/server");
}

// Every buffer has a place in the arena. A wrapped one is copied there and back around each operation.
struct ArenaBuffer final : Buffer {
  ~ArenaBuffer() override { madvise(place, (bytes + kPageBytes - 1) / kPageBytes * kPageBytes, MADV_REMOVE); }
  std::byte* place;
};

class RemoteBackend final : public Backend {
 public:
  explicit RemoteBackend(const BackendOptions& options) {
    const int file = memfd_create("bridge", MFD_CLOEXEC);
    int ends[2];
    if (ftruncate(file, kArenaBytes) != 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
      throw std::runtime_error("cannot set up the bridge");
    }
    arena_ = mapArena(file);
    socket_ = ends[0];
    startServer(options, ends[1], file);
    awaitTurn();
    description_ = reinterpret_cast<char*>(arena_);
  }

  ~RemoteBackend() override {
    close(socket_);
    waitpid(server_, nullptr, 0);
    munmap(arena_, kArenaBytes);
  }

  BackendInfo info() const override { return {description_, true, kArenaBytes / 4, true, true}; }
  DeviceMemory memory() override { return {0, 0}; }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return place(nullptr, bytes); }
  std::unique_ptr<Buffer> wrap(std::byte* host, size_t bytes) override { return place(host, bytes); }
  void write(Address target, const void* source, size_t bytes) override { std::memmove(target.as(), source, bytes); }
  void read(Address source, void* target, size_t bytes) override { std::memmove(target, source.as(), bytes); }
  void copyBytes(Stream, Address target, Address source, size_t bytes) override { write(target, source.as(), bytes); }

  uint64_t mark(Stream stream) override { return ++marks_[static_cast<int>(stream)]; }
  bool reached(Stream, uint64_t) override { return true; }
  void waitFor(Stream, uint64_t) override {}
  void holdUntil(Stream, uint64_t, Stream) override {}

  using T = const Tensor&;
  void fill(T out, float value) override { call(Operation::fill, out, value); }
  void copy(T out, T x) override { call(Operation::copy, out, x); }
  void elementwise(Elementwise kind, T out, T a, T b, SituCaps caps) override {
    call(Operation::elementwise, kind, out, a, b, caps);
  }
  void rmsNorm(T out, T x, T weight, float epsilon) override { call(Operation::rmsNorm, out, x, weight, epsilon); }
  void matmul(T out, T x, T weights, const Tensor* scales, bool accumulate) override {
    call(Operation::matmul, out, x, weights, scales, accumulate);
  }
  void depthMix(T out, T sources, T query, float epsilon) override {
    call(Operation::depthMix, out, sources, query, epsilon);
  }
  void shortConvRuns(T out, T x, T taps, const std::vector<StateRun>& runs) override {
    call(Operation::shortConvRuns, out, x, taps, runs);
  }
  void deltaScanRuns(const DeltaScan& scan, const std::vector<StateRun>& runs) override {
    call(Operation::deltaScanRuns, scan, runs);
  }
  void attend(T out, T q, T keys, T values, float scale, bool causal) override {
    call(Operation::attend, out, q, keys, values, scale, causal);
  }
  void rotate(T x, T turns, bool adjacent) override { call(Operation::rotate, x, turns, adjacent); }
  void route(T ids, T shares, T logits, T bias, float scaling) override {
    call(Operation::route, ids, shares, logits, bias, scaling);
  }
  void experts(T out, T x, const std::vector<ExpertJob>& jobs, int64_t inner, SituCaps caps) override {
    call(Operation::experts, out, x, jobs, inner, caps);
  }
  void combine(T out, T outputs, T shares) override { call(Operation::combine, out, outputs, shares); }
  void argmax(T out, T x) override { call(Operation::argmax, out, x); }
  void layerNorm(T out, T x, T weight, T bias, float epsilon) override {
    call(Operation::layerNorm, out, x, weight, bias, epsilon);
  }
  void selectKeys(T ids, T q, T weights, T keys) override { call(Operation::selectKeys, ids, q, weights, keys); }
  void attendSelected(T out, T q, T keys, T values, T ids, float scale) override {
    call(Operation::attendSelected, out, q, keys, values, ids, scale);
  }
  void checkSpans(Stream stream, T flag, Address source, const std::vector<Span>& spans,
                  const std::vector<uint32_t>& checksums) override {
    call(Operation::checkSpans, stream, flag, source, spans, checksums);
  }
  void unpackBlocks(Stream stream, T flag, Address target, Address source, const std::vector<Span>& spans,
                    size_t blockBytes) override {
    call(Operation::unpackBlocks, stream, flag, target, source, spans, blockBytes);
  }

 private:
  void startServer(const BackendOptions& options, int socket, int file) {
    std::string words[] = {"qemu-aarch64", serverPath(), options.instructionSet, std::to_string(options.threads)};
    char* arguments[] = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, kSocket);
    posix_spawn_file_actions_adddup2(&actions, file, kArenaFile);
    const int error = posix_spawnp(&server_, arguments[0], &actions, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(socket);
    close(file);
    if (error != 0) throw std::runtime_error("cannot start qemu-aarch64");
  }

  std::unique_ptr<Buffer> place(std::byte* host, size_t bytes) {
    if (used_ + bytes > kArenaBytes) throw std::runtime_error("the bridge's memory is used up");
    auto buffer = std::make_unique<ArenaBuffer>();
    buffer->place = arena_ + used_;
    buffer->data = host ? host : buffer->place;
    buffer->bytes = bytes;
    used_ += (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
    return buffer;
  }

  template <typename Value>
  void put(Value value) {
    forEachAddress(value, [&](Address& address) {
      auto* buffer = static_cast<ArenaBuffer*>(address.buffer);
      if (buffer->wrapped) wrapped_.insert(buffer);
      address.offset += buffer->place - arena_;
    });
    std::memcpy(message_, &value, sizeof value);
    message_ += sizeof value;
  }

  // The offset of a packed tensor counts unpacked bytes, so its packing moves in its place.
  void put(Tensor tensor) {
    if (tensor.isPacked()) {
      const size_t place = static_cast<ArenaBuffer*>(tensor.buffer)->place - arena_;
      tensor.packing.offset += place;
      tensor.offset -= place;
    }
    put<Tensor>(tensor);
  }

  template <typename Element>
  void put(const std::vector<Element>& list) {
    put(list.size());
    for (const Element& element : list) put(element);
  }

  void put(const Tensor* optional) {
    put(optional != nullptr);
    if (optional) put(*optional);
  }

  void put(const std::vector<ExpertJob>& jobs) {
    put(jobs.size());
    for (const ExpertJob& job : jobs) {
      put(job.blocks);
      put(job.outputs.size());
      for (int32_t output : job.outputs) put(output);
    }
  }

  template <typename... Argument>
  void call(const Argument&... argument) {
    message_ = arena_;
    wrapped_.clear();
    (put(argument), ...);
    for (ArenaBuffer* buffer : wrapped_) std::memcpy(buffer->place, buffer->data, buffer->bytes);
    send(socket_, "", 1, MSG_NOSIGNAL);
    awaitTurn();
    for (ArenaBuffer* buffer : wrapped_) std::memcpy(buffer->data, buffer->place, buffer->bytes);
  }

  void awaitTurn() {
    char turn;
    if (TEMP_FAILURE_RETRY(::read(socket_, &turn, 1)) != 1) throw std::runtime_error("the arm64 program has stopped");
  }

  std::byte* arena_;
  std::byte* message_;
  size_t used_ = kMessageBytes;
  int socket_;
  pid_t server_;
  std::string description_;
  std::set<ArenaBuffer*> wrapped_;
  uint64_t marks_[kStreams] = {};
};

}  // namespace
}  // namespace bridge

std::unique_ptr<deltafin::Backend> deltafin::createBackend(const BackendOptions& options) {
  return std::make_unique<bridge::RemoteBackend>(options);
}

std::vector<std::string> deltafin::instructionSets() { return {"neon", "portable"}; }
std::vector<deltafin::ListedGpu> deltafin::listGpus() { return {}; }
