// What a file of kernels for one instruction set includes first.
//
// Such a file turns its instructions on with BEGIN_TARGET and keeps all that follows in an unnamed namespace. With
// -m flags instead, the linker could hand its wide copy of some inline function to code that runs on any processor.
// For the same reason the headers in kernels/ include no system header: those they need are here.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "cpu/host-backend.h"
#include "cpu/mxfp4.h"
#include "key-rank.h"
#include "packing/weight-format.h"

#define PRAGMA(text) _Pragma(#text)
#define INLINE inline __attribute__((always_inline))

#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#define UNROLLED PRAGMA(unroll)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#define UNROLLED PRAGMA(GCC unroll 32)
#endif

namespace deltafin::cpu {

// One row of a weight matrix.
struct WeightRow {
  const uint8_t* weights;
  const uint8_t* scales;  // MXFP4 only.
};

// A weight format decodes a row in steps of kStep columns, which take kStepBytes. `load` reads a step into a Block,
// and `part` makes one vector of it. Shuffles leave the columns in whatever order is cheapest; `column` says which
// column lies at each position, and the activations are arranged to match.
template <int Step, int StepBytes>
struct WeightFormat {
  static constexpr int kStep = Step, kStepBytes = StepBytes;
  static constexpr int column(int position) { return position; }
  static const uint8_t* at(WeightRow row, int64_t step) { return row.weights + step * kStepBytes; }
};

using Bf16Format = WeightFormat<16, 32>;
using Int8Format = WeightFormat<16, 16>;
using Mxfp4Format = WeightFormat<kMxfp4Group, kMxfp4Group / 2>;

}  // namespace deltafin::cpu
