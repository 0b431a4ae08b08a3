// The constants and kernel arguments that the host and the shaders share. This file is both C++ and Metal.
#ifndef DELTAFIN_METAL_ARGUMENTS_H
#define DELTAFIN_METAL_ARGUMENTS_H

enum : uint32_t {
  kSimdWidth = 32,
  kBytesPerCopyThread = 16,
  kOutputsPerSimd = 4,
  kColsPerStep = 8 * kSimdWidth,
  kTiledRows = 16,
  kRowsPerExpertLaunch = 32,
  kValuesPerScanSimd = 4,
  kKeysPerSegment = 512,
  kKeysPerBlock = 4,
  kChunkCols = 4 * kSimdWidth,
  kKeysPerScorer = 4,
  kHeadsPerScorer = 8,
  kKeyChunks = 5,
  kValueChunks = 4,
  // A segment's weighted values are followed by its best score and its total weight, padded to a float4.
  kSegmentTrailer = 4,
};

// The format of packed weights, which native/packing/weight-format.h defines. products.cc checks that they agree.
enum : uint32_t {
  kPackedHeaderWords = 8,
  kPackedGroupValues = 256,
  kPackedGroupWords = 88,
  kFirstCodesWord = 64,
  kLastCodesWord = 80,
  kPatchIndexBits = 26,
  kLeastBaseExponent = 72,
};

// The last of the 31 buffers that a kernel may have.
#define ORIGIN_BUFFER 30

// Where a launch starts in its operation's grid, in threadgroups.
struct GridOrigin {
  uint32_t x, y, z;
};

// In elements.
struct Strides {
  uint64_t row, head;
};

// Buffers are bound at multiples of 4 bytes; a skew is the rest of an offset.
struct CopyBytesArguments {
  uint64_t bytes;
  uint32_t targetSkew, sourceSkew;
};

struct FillArguments {
  Strides out;
  uint32_t cols;
  float value;
};

struct CopyArguments {
  Strides out, x;
  uint32_t cols;
};

enum : uint32_t { kAdd, kMultiply, kSigmoidGate, kSiluGate, kSitu, kGeluTanh, kGeluErf };

struct ElementwiseArguments {
  Strides out, a, b;
  uint32_t cols, kind;
  float gateCap, upCap;
};

struct RotateArguments {
  Strides x, turns;
  uint32_t pairs, adjacent;
};

struct CombineArguments {
  Strides out, outputs, shares;
  uint32_t cols, choices;
};

struct NormArguments {
  Strides out, x;
  uint32_t heads, cols;
  float epsilon;
};

// How many groups a packed matrix has, and how many patches its bytes have room for.
struct PackedSizes {
  uint32_t groups, patches;
};

struct MatmulArguments {
  Strides out, x, weights, scales;
  uint64_t firstPackedValue;
  PackedSizes packed;
  uint32_t rows, outputs, cols, scaled, accumulate;
};

// Input i starts at x[xAt[i]], and its products at out[outAt[i]].
struct Mxfp4Arguments {
  uint64_t xAt[kRowsPerExpertLaunch], outAt[kRowsPerExpertLaunch];
  uint32_t rows, outputs, cols, scalesSkew;
};

struct ConvArguments {
  Strides out, x, taps, history;
  uint32_t rows, cols, width, readOnly;
};

struct ScanArguments {
  Strides out, q, k, v, forget, beta, bias, rate;
  uint32_t rows, size, readOnly;
  float lowerBound;
};

// Row r sees firstVisible + r × causal keys. `queries` is the rows times `headsPerGroup`.
struct AttendArguments {
  Strides out, q, keys, values;
  uint32_t heads, headsPerGroup, keyCols, valueCols, queries, segments, firstVisible, causal;
  uint32_t keysPerTile, valuesInKeys;
  float scale;
};

// Row r sees firstVisible + r keys, and keeps `chosen` of them.
struct SelectArguments {
  Strides ids, q, weights, keys;
  uint32_t heads, cols, chosen, ranksPerRow, firstVisible;
};

// `rows` is how many `x` has.
struct GatherArguments {
  Strides out, x;
  uint32_t rows, cols;
};

struct RouteArguments {
  Strides ids, shares, logits;
  uint32_t experts, choices;
  float scaling;
};

struct ArgmaxArguments {
  Strides out, x;
  uint32_t cols, outCols;
};

#endif
