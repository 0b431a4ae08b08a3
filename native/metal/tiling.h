// Chooses the kernel and the grid of a weight product. All of a format's kernels sum in the same order, so the number
// of rows may choose among them.
#pragma once

#include "metal/metal-backend.h"

namespace deltafin::metal {

struct WeightFormat {
  Kernel rows1, rows4, rows8, tiled;
  // What a thread loads for each weight that it decodes.
  double loadedBytesPerWeight;
};

struct ProductShape {
  int64_t rows, outputs, cols, heads;
};

struct Tiling {
  Kernel kernel;
  Geometry geometry;
};

constexpr uint32_t kOutputsPerTile = kTunedThreads / kSimdWidth * kOutputsPerSimd;

inline Tiling tilingOf(const WeightFormat& format, KernelSet kernels, const ProductShape& shape) {
  constexpr uint32_t kPlainSimds = 4;
  const bool tiled = kernels == KernelSet::tuned && shape.rows > 8;
  const uint32_t rows = tiled ? uint32_t(kTiledRows) : shape.rows > 4 ? 8 : shape.rows > 1 ? 4 : 1;
  const Kernel kernel = tiled ? format.tiled : rows == 8 ? format.rows8 : rows == 4 ? format.rows4 : format.rows1;
  const uint32_t simds =
      std::min(tiled ? kTunedThreads / kSimdWidth : kPlainSimds, groupsOf(shape.outputs, kOutputsPerSimd));

  const double outputs = simds * kOutputsPerSimd;
  const double inputBytes = double(tiled ? 1 : simds) * rows * shape.cols * sizeof(float);
  // A result may load its scale, and the value that it is added to.
  const double resultBytes = outputs * rows * 2 * sizeof(float);
  const Work work{2 * outputs * rows * shape.cols,
                  inputBytes + outputs * shape.cols * format.loadedBytesPerWeight + resultBytes};
  return {kernel,
          {groupsOf(shape.rows, rows), groupsOf(shape.outputs, simds * kOutputsPerSimd), narrow(shape.heads),
           simds * kSimdWidth, work, tiled ? kTiledRows * kColsPerStep * sizeof(float) : 0}};
}

}  // namespace deltafin::metal
