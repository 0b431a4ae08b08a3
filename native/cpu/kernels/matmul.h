// Products with BF16, packed BF16 and int8 weights.
#pragma once

#include "cpu/kernels/packed-panel.h"

struct Matmul {
  const Tensor &out, &x, &weights;
  const Tensor* scales;
  bool accumulate;
};

// `multiply(first, head, batch, thread, sums, products)` does the panel whose first output is `first`.
template <typename Format, typename Multiply>
void multiplyBatch(Workspace& work, const Matmul& op, int64_t firstRow, int64_t rows, const Multiply& multiply) {
  const int64_t heads = op.out.heads, cols = op.x.cols, panels = divideUp(op.out.cols, kPanelOutputs);
  float* arranged = work.shared.floats(heads * rows * cols);
  auto* scratch = scratchPerThread<PanelScratch>(work);
  const auto batchOf = [&](int64_t head) {
    return ArrangedBatch<Format>{arranged + head * rows * cols, Tiling(rows), cols};
  };

  work.pool.forEach(heads * rows, cols * 8, [&](int64_t line, int) {
    batchOf(line / rows).arrange(line % rows, 0, cols, op.x.at(firstRow + line % rows, line / rows));
  });
  work.pool.forEach(heads * panels, panelCost<Format>(rows, cols), [&](int64_t task, int thread) {
    const int64_t head = task / panels, first = task % panels * kPanelOutputs;
    const int64_t outputs = std::min<int64_t>(kPanelOutputs, op.out.cols - first);
    auto& products = scratch[thread].products[0];
    multiply(first, head, batchOf(head), thread, scratch[thread].sums, products);
    for (int64_t row = 0; row < rows; ++row) {
      float* target = op.out.at(firstRow + row, head) + first;
      for (int64_t o = 0; o < outputs; ++o) {
        const float product = op.scales ? products[row][o] * *op.scales->at(first + o, head) : products[row][o];
        target[o] = op.accumulate ? target[o] + product : product;
      }
    }
  });
}

template <typename Format>
void multiplyPlain(Workspace& work, const Matmul& op, int64_t firstRow, int64_t rows) {
  const auto multiply = [&](int64_t first, int64_t head, const auto& batch, int, Vec* sums, auto& products) {
    const Panel panel(first, op.out.cols, [&](int64_t o) {
      const int64_t element = o * op.weights.rowStride + head * op.weights.headStride;
      return WeightRow{op.weights.as<uint8_t>() + element * (Format::kStepBytes / Format::kStep), nullptr};
    });
    multiplyPanel(panel, batch, sums, products);
  };
  multiplyBatch<Format>(work, op, firstRow, rows, multiply);
}

inline void multiplyPacked(Workspace& work, const Matmul& op, int64_t firstRow, int64_t rows) {
  const Tensor& weights = op.weights;
  const packing::PackedWeights packed(weights.buffer->data + weights.packing.offset, weights.packing.bytes,
                                      weights.packing.values);
  const int64_t room = rows > kTileRows ? unpackedPanelValues(weights.cols) : TileDecoder::kGroup;
  auto* unpacked = reinterpret_cast<uint16_t*>(work.unpacked.floats(work.pool.size() * room / 2));
  const auto multiply = [&](int64_t first, int64_t head, const auto& batch, int thread, Vec* sums, auto& products) {
    const int64_t start =
        static_cast<int64_t>(weights.offset / 2) + first * weights.rowStride + head * weights.headStride;
    const PackedPanel panel{packed, start, weights.rowStride, std::min<int64_t>(kPanelOutputs, weights.rows - first)};
    multiplyPackedPanel(panel, batch, unpacked + thread * room, sums, products);
  };
  multiplyBatch<Bf16>(work, op, firstRow, rows, multiply);
}

inline void applyMatmul(Workspace& work, const Matmul& op) {
  const int64_t batchRows = divideUp(op.out.rows, divideUp(op.out.rows, kBatchRows));
  for (int64_t first = 0; first < op.out.rows; first += batchRows) {
    const int64_t rows = std::min(batchRows, op.out.rows - first);
    if (op.weights.isPacked()) {
      multiplyPacked(work, op, first, rows);
    } else if (op.weights.type == ElementType::bf16) {
      multiplyPlain<Bf16>(work, op, first, rows);
    } else {
      multiplyPlain<Int8>(work, op, first, rows);
    }
  }
}
