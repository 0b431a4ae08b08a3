// Compiles the very source that the addon embeds, as C++. It is built twice, the second time with COUNTED defined.
#include <metal_stdlib>
#include <tuple>
#include <type_traits>
#include <utility>

#include "kernels.h"

// The shaders get their own copy of the argument structs, as they do on a Mac.
#undef DELTAFIN_METAL_ARGUMENTS_H

namespace {
namespace shaders {
namespace metal = ::metal;
#define kernel
#define constant const
#define device
#define thread
#define threadgroup
#include "shaders.h"
#undef kernel
#undef constant
#undef device
#undef thread
#undef threadgroup
}  // namespace shaders
}  // namespace

namespace emulation {
namespace {

constexpr size_t kPlaceParameters = 4;

template <typename Parameter>
Parameter bind(void* pointer) {
  if constexpr (std::is_reference_v<Parameter>) {
    return *static_cast<std::remove_reference_t<Parameter>*>(pointer);
  } else {
    return static_cast<Parameter>(pointer);
  }
}

template <auto Function, typename Parameters, size_t... Index>
void run(const Call& call, uint32_t thread) {
  Function(bind<std::tuple_element_t<Index, Parameters>>(call.pointers[Index])...,
           {call.group[0], call.group[1], call.group[2]}, call.threads / kLanes, thread / kLanes, thread % kLanes);
}

template <auto Function, typename Parameters, size_t... Index>
constexpr CompiledKernel describe(std::index_sequence<Index...>) {
  return {sizeof...(Index), sizeof(std::tuple_element_t<0, Parameters>), run<Function, Parameters, Index...>};
}

template <auto Function, typename... Parameter>
constexpr CompiledKernel compile(void (*)(Parameter...)) {
  return describe<Function, std::tuple<Parameter...>>(
      std::make_index_sequence<sizeof...(Parameter) - kPlaceParameters>());
}

}  // namespace

#ifdef COUNTED
const CompiledKernel& countedKernel(deltafin::metal::Kernel kernel) {
#else
const CompiledKernel& compiledKernel(deltafin::metal::Kernel kernel) {
#endif
#define COMPILE(name) compile<shaders::name>(shaders::name),
  static constexpr CompiledKernel kernels[] = {DELTAFIN_METAL_KERNELS(COMPILE)};
  return kernels[static_cast<int>(kernel)];
}

}  // namespace emulation
