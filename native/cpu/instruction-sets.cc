// Chooses the kernels that this processor can run.
#include <stdexcept>

#include "cpu/host-backend.h"

namespace deltafin {
namespace {

struct InstructionSet {
  const char* name;
  std::unique_ptr<Backend> (*create)(const BackendOptions&);
};

std::vector<InstructionSet> supportedSets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  const bool hasAvx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (hasAvx2 && __builtin_cpu_supports("avx512f")) sets.push_back({"avx512", cpu::createAvx512});
  if (hasAvx2) sets.push_back({"avx2", cpu::createAvx2});
#elif defined(__aarch64__)
  sets.push_back({"neon", cpu::createNeon});
#endif
  sets.push_back({"portable", cpu::createPortable});
  return sets;
}

}  // namespace

std::vector<std::string> instructionSets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supportedSets()) names.emplace_back(set.name);
  return names;
}

std::vector<ListedGpu> listGpus() { return {}; }

std::unique_ptr<Backend> createBackend(const BackendOptions& options) {
  std::string known;
  for (const InstructionSet& set : supportedSets()) {
    if (options.instructionSet.empty() || options.instructionSet == set.name) {
      return set.create({options.threads > 0 ? options.threads : cpu::usableCores(), options.ordinal, set.name});
    }
    known += (known.empty() ? "" : ", ") + std::string(set.name);
  }
  throw std::runtime_error("this processor cannot run \"" + options.instructionSet + "\" kernels, only " + known);
}

}  // namespace deltafin
