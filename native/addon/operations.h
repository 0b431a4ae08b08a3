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

// Reads runs that ascend within `allRows`. `complete(run, entry)` reads the rest of each.
template <typename Complete>
auto readRuns(Call& call, int64_t allRows, Complete complete) {
  const Argument list = call.next("runs");
  std::vector<std::invoke_result_t<Complete, Run, const Argument&>> runs;
  for (uint32_t index = 0, count = list.length(); index < count; ++index) {
    const Argument entry = list.element(index);
    const int64_t row = entry.field("row").integer(runs.empty() ? 0 : runs.back().row + runs.back().rows, allRows - 1);
    runs.push_back(complete(Run{row, entry.field("rows").integer(1, allRows - row)}, entry));
  }
  return runs;
}

}  // namespace deltafin::addon
