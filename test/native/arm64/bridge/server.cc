// The arm64 end: runs the CPU backend's operations on request. Arguments: the instruction set and the thread count.
#include <tuple>

#include "wire.h"

namespace bridge {
namespace {

class Reader {
 public:
  explicit Reader(Buffer& arena) : arena_(arena), at_(arena.data) {}

  template <typename T>
  T take() {
    T value;
    if constexpr (std::is_same_v<T, const Tensor*>) {
      value = take<bool>() ? &(optional_ = take<Tensor>()) : nullptr;
    } else if constexpr (std::is_same_v<T, std::vector<ExpertJob>>) {
      value.resize(take<size_t>());
      for (ExpertJob& job : value) {
        job.blocks = take<decltype(job.blocks)>();
        job.outputs.resize(take<size_t>());
        for (int32_t& output : job.outputs) output = take<int32_t>();
      }
    } else if constexpr (kIsPlainList<T>) {
      value.resize(take<size_t>());
      for (auto& element : value) element = take<typename T::value_type>();
    } else {
      std::memcpy(static_cast<void*>(&value), at_, sizeof value);
      at_ += sizeof value;
      forEachAddress(value, [&](Address& address) { address.buffer = &arena_; });
    }
    return value;
  }

 private:
  Buffer& arena_;
  const std::byte* at_;
  Tensor optional_;
};

template <typename... Parameter>
void call(Backend& backend, void (Backend::*method)(Parameter...), Reader& reader) {
  const std::tuple<std::decay_t<Parameter>...> arguments{reader.take<std::decay_t<Parameter>>()...};
  std::apply([&](const auto&... argument) { (backend.*method)(argument...); }, arguments);
}

void serve(Backend& backend, Reader reader) {
  switch (reader.take<Operation>()) {
#define CASE(name)      \
  case Operation::name: \
    return call(backend, &Backend::name, reader);
    BRIDGED_OPERATIONS(CASE)
  }
}

}  // namespace
}  // namespace bridge

int main(int, char** arguments) {
  using namespace bridge;
  Buffer arena;
  arena.data = mapArena(kArenaFile);
  const auto backend = createBackend({std::stoi(arguments[2]), 0, arguments[1]});
  std::strcpy(reinterpret_cast<char*>(arena.data), backend->info().description.c_str());
  for (char turn = 0; write(kSocket, &turn, 1) == 1 && read(kSocket, &turn, 1) == 1;) serve(*backend, Reader(arena));
}
