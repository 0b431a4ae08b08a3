// The calls of gpu-worker/backend/backend.ts that return nothing.
#pragma once

#include "addon/argument.h"

namespace deltafin::addon {

constexpr size_t kMaxArguments = 10;

struct Operation {
  const char* name;
  // Checks the arguments against each other, then hands them to the backend.
  void (*run)(Call& call);
};

const std::vector<Operation>& operations();

// The parts of that list that have files of their own.
std::vector<Operation> kdaOperations();
std::vector<Operation> attentionOperations();
std::vector<Operation> expertOperations();

SituCaps readCaps(Call& call);
Stream readStream(Call& call);
// A mark that `stream` has given out, or 0.
uint64_t readMark(Call& call, Stream stream);

}  // namespace deltafin::addon
