// How attention takes the rows of many sequences in one launch: a table in its parameters gives each row its own keys.
#pragma once

#include "cuda/launch.cuh"

namespace deltafin::cuda {

// In ascending order of `keyCount`, so that the last row says how much room each needs.
struct RowTable {
  static constexpr int kMostRows = 224;
  struct Entry {
    const float* keys;
    int row, keyCount;
  } entries[kMostRows];
};

// Calls `alone(run)` for each run that gains nothing from a table, and `together(table, rows)` until the rows of the
// others have all been in one. A row with n keys needs `scratchBytes(n)`. With `causal`, its keys end at its position.
template <typename ScratchBytes, typename Alone, typename Together>
void inRowTables(const Workspace& workspace, const std::vector<KeyRun>& runs, bool causal, ScratchBytes scratchBytes,
                 Alone alone, Together together) {
  constexpr int64_t kLongestRun = 32;
  const size_t room = workspace.scratchBytes - Workspace::kAlignmentSlack;
  std::vector<RowTable::Entry> rows;
  for (const KeyRun& run : runs) {
    if (runs.size() == 1 || run.rows > kLongestRun || scratchBytes(run.keys.rows) > room / 4) {
      alone(run);
      continue;
    }
    for (int64_t row = 0; row < run.rows; row++) {
      const int64_t keyCount = causal ? run.keys.rows - run.rows + row + 1 : run.keys.rows;
      rows.push_back({run.keys.as<float>(), static_cast<int>(run.row + row), static_cast<int>(keyCount)});
    }
  }
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.keyCount < b.keyCount; });
  for (size_t next = 0; next < rows.size();) {
    RowTable table{};
    int count = 0;
    do {
      table.entries[count++] = rows[next++];
    } while (next < rows.size() && count < RowTable::kMostRows &&
             (count + 1) * scratchBytes(rows[next].keyCount) <= room);
    together(table, count);
  }
}

}  // namespace deltafin::cuda
