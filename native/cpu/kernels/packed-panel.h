// The product of a batch with a panel of packed weights. They are decoded to BF16 in the cache and then take the BF16
// loops, so each sum has the same terms in the same order.
#pragma once

#include "cpu/kernels/panel.h"
#include "cpu/kernels/unpack.h"

struct PackedPanel {
  const packing::PackedWeights& packed;
  int64_t firstValue, rowStride, outputs;

  // Rows past `outputs` repeat the last, so that tiles are always whole.
  int64_t rowStart(int64_t o) const { return firstValue + std::min(o, outputs - 1) * rowStride; }
};

// The columns that are decoded at a time for a few rows, so that the tile stays in the first-level cache.
constexpr int64_t kPackedChunkColumns = 512;

template <int kRows = kTileRows>
void accumulatePacked(const PackedPanel& panel, const ArrangedBatch<Bf16>& x, Vec* sums) {
  if constexpr (kRows > 1) {
    if (x.tiling.rows < kRows) return accumulatePacked<kRows - 1>(panel, x, sums);
  }
  constexpr int kOutputs = tileOutputs(kRows);
  alignas(64) uint16_t tile[kOutputs * TileDecoder::roomFor(kPackedChunkColumns)];
  for (int64_t first = 0; first < panel.outputs; first += kOutputs) {
    for (int64_t col = 0; col < x.cols; col += kPackedChunkColumns) {
      const int64_t count = std::min(kPackedChunkColumns, x.cols - col);
      // The next chunk is further along these rows, or at the start of the rows below.
      const int64_t ahead = col + count < x.cols ? count : kOutputs * panel.rowStride - col;
      TileDecoder decoder(panel.packed, tile);
      WeightRow rows[kOutputs];
      for (int o = 0; o < kOutputs; ++o) {
        rows[o] = decoder.add(panel.rowStart(first + o) + col, count, ahead / TileDecoder::kGroup);
      }
      decoder.finish();
      accumulateTile<Bf16, kRows, kOutputs>(rows, x.data + col * kRows, {0, count / Bf16::kStep}, sums + first, col > 0,
                                            [](int64_t) {});
    }
  }
}

// The values that `unpackPanel` needs for its rows.
inline int64_t unpackedPanelValues(int64_t cols) { return kPanelOutputs * TileDecoder::roomFor(cols); }

inline Panel unpackPanel(const PackedPanel& panel, int64_t cols, uint16_t* values) {
  constexpr int64_t kRunValues = 16 * TileDecoder::kGroup, kGroupsAhead = 4;
  return Panel(0, panel.outputs, [&](int64_t o) {
    const int64_t lead = panel.rowStart(o) % TileDecoder::kGroup, start = panel.rowStart(o) - lead;
    uint16_t* row = values + o * TileDecoder::roomFor(cols);
    for (int64_t done = 0; done < lead + cols; done += kRunValues) {
      TileDecoder decoder(panel.packed, row + done);
      decoder.add(start + done, std::min(kRunValues, lead + cols - done), kGroupsAhead);
      decoder.finish();
    }
    return WeightRow{reinterpret_cast<const uint8_t*>(row + lead), nullptr};
  });
}

// `unpacked` has room for a whole panel, which a batch of many rows decodes first.
inline void multiplyPackedPanel(const PackedPanel& panel, const ArrangedBatch<Bf16>& x, uint16_t* unpacked, Vec* sums,
                                float (*products)[kPanelOutputs]) {
  if (x.tiling.tiles > 1) return multiplyPanel(unpackPanel(panel, x.cols, unpacked), x, sums, products);
  accumulatePacked(panel, x, sums);
  addUpLanes(sums, x.tiling.rows, panel.outputs, products);
}
