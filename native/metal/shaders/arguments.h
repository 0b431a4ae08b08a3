// The constants and kernel arguments that the host and the shaders share. This file is both C++ and Metal.
#ifndef DELTAFIN_METAL_ARGUMENTS_H
#define DELTAFIN_METAL_ARGUMENTS_H

enum : uint32_t {
  kSimdWidth = 32,
  kBytesPerCopyThread = 16,
  kOutputsPerSimd = 4,
  kRowsPerExpertLaunch = 32,
  kValuesPerScanSimd = 4,
  kKeysPerSegment = 512,
  // A segment's weighted values are followed by its best score and its total weight, padded to a float4.
  kSegmentTrailer = 4,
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

enum : uint32_t { kAdd, kMultiply, kSigmoidGate, kSiluGate, kSitu };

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

// The weights' strides count 4-byte words.
struct MatmulArguments {
  Strides out, x, weights, scales;
  uint32_t rows, outputs, cols, scaled, accumulate;
};

// Input i starts at x[xAt[i]], and its products at out[outAt[i]].
struct Mxfp4Arguments {
  uint64_t xAt[kRowsPerExpertLaunch], outAt[kRowsPerExpertLaunch];
  uint32_t rows, outputs, cols, scalesSkew;
};

struct ConvArguments {
  Strides out, x, taps, history;
  uint32_t rows, cols, width;
};

struct ScanArguments {
  Strides out, q, k, v, forget, beta, bias, rate;
  uint32_t rows, size;
  float lowerBound;
};

// Row r sees firstVisible + r × causal keys.
struct AttendArguments {
  Strides out, q, keys, values;
  uint32_t heads, headsPerGroup, keyCols, valueCols, segments, firstVisible, causal;
  float scale;
};

struct RouteArguments {
  Strides ids, shares, logits;
  uint32_t experts, choices;
  float scaling;
};

struct ArgmaxArguments {
  Strides out, x;
  uint32_t cols;
};

#endif
