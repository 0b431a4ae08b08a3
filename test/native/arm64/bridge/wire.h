// What the two ends of the bridge share: one mapped file that holds the current message and every buffer, and a socket
// over which they hand each other the turn. x86-64 and arm64 lay these structs out alike.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "backend.h"

namespace bridge {

using namespace deltafin;

constexpr size_t kMessageBytes = 16 << 20;
constexpr size_t kArenaBytes = size_t{16} << 30;  // Sparse.
constexpr int kSocket = 0, kArenaFile = 1;        // The server's descriptors.

// clang-format off
#define BRIDGED_OPERATIONS(OPERATION)                                                                             \
  OPERATION(fill) OPERATION(copy) OPERATION(elementwise) OPERATION(rmsNorm) OPERATION(matmul) OPERATION(depthMix) \
  OPERATION(shortConvRuns) OPERATION(deltaScanRuns) OPERATION(attend) OPERATION(rotate) OPERATION(route)          \
  OPERATION(experts) OPERATION(combine) OPERATION(argmax) OPERATION(checkSpans) OPERATION(unpackBlocks) \
  OPERATION(layerNorm) OPERATION(selectKeys) OPERATION(attendSelected)
// clang-format on

template <typename T>
constexpr bool kIsPlainList = std::is_same_v<T, std::vector<Span>> || std::is_same_v<T, std::vector<uint32_t>> ||
                              std::is_same_v<T, std::vector<StateRun>>;

#define ENUMERATOR(name) name,
enum class Operation { BRIDGED_OPERATIONS(ENUMERATOR) };

inline std::byte* mapArena(int file) {
  void* arena = mmap(nullptr, kArenaBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  if (arena == MAP_FAILED) throw std::runtime_error("cannot map the bridge's memory");
  return static_cast<std::byte*>(arena);
}

// Calls `visit` on each address within an argument.
template <typename Argument, typename Visit>
void forEachAddress(Argument& argument, const Visit& visit) {
  if constexpr (std::is_same_v<Argument, DeltaScan>) {
    auto& [out, q, k, v, forget, beta, bias, rate, lowerBound] = argument;
    for (Tensor* tensor : {&out, &q, &k, &v, &forget, &beta, &bias, &rate}) visit(*tensor);
  } else if constexpr (std::is_same_v<Argument, StateRun>) {
    visit(argument.state);
  } else if constexpr (std::is_same_v<Argument, decltype(ExpertJob::blocks)>) {
    for (Address& block : argument) visit(block);
  } else if constexpr (std::is_base_of_v<Address, Argument>) {
    visit(argument);
  }
}

}  // namespace bridge
