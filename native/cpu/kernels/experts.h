// Routed experts, on MXFP4 weights wherever their blocks landed.
#pragma once

#include "cpu/kernels/panel.h"

// Bounds the scratch memory of one call, whatever the length of the prompt.
constexpr int64_t kWaveRows = 2 * kBatchRows;

enum class ExpertMatrix { gate = 0, down = 1, up = 2 };

struct Experts {
  const Tensor &out, &x;
  int64_t inner;
  SituCaps caps;
};

// Some of one expert's outputs.
struct ExpertBatch {
  const ExpertJob* job;
  const int32_t* outputs;
  int64_t rows;
  int64_t firstRowInWave;
};

inline Panel expertPanel(const ExpertJob& job, ExpertMatrix matrix, int64_t first, int64_t rows, int64_t cols) {
  const Address* blocks = job.blocks.data() + static_cast<int>(matrix) * kBlocksPerMatrix;
  const int64_t rowsPerBlock = rows / kWeightBlocks;
  const uint8_t* scales = blocks[kWeightBlocks].as<uint8_t>();
  return Panel(first, rows, [&](int64_t o) {
    return WeightRow{blocks[o / rowsPerBlock].as<uint8_t>() + o % rowsPerBlock * (cols / 2),
                     scales + o * (cols / kMxfp4Group)};
  });
}

// All batches of a wave go through each stage together, so the threads synchronise only three times.
inline void runWave(Workspace& work, const Experts& op, const ExpertBatch* batches, int64_t count, int64_t rows) {
  const int64_t latent = op.x.cols, inner = op.inner, choices = op.out.heads, meanRows = divideUp(rows, count);
  float* arranged = work.shared.floats(rows * (latent + inner));
  auto* scratch = scratchPerThread<PanelScratch>(work);
  const auto inputOf = [&](const ExpertBatch& batch) {
    return ArrangedBatch<Mxfp4>{arranged + batch.firstRowInWave * latent, Tiling(batch.rows), latent};
  };
  const auto hiddenOf = [&](const ExpertBatch& batch) {
    return ArrangedBatch<Mxfp4>{arranged + rows * latent + batch.firstRowInWave * inner, Tiling(batch.rows), inner};
  };

  work.pool.forEach(count, meanRows * latent * 8, [&](int64_t index, int) {
    const ExpertBatch& batch = batches[index];
    for (int64_t row = 0; row < batch.rows; ++row)
      inputOf(batch).arrange(row, 0, latent, op.x.at(batch.outputs[row] / choices));
  });

  const int64_t innerPanels = inner / kPanelOutputs;
  work.pool.forEach(count * innerPanels, 2 * panelCost<Mxfp4>(meanRows, latent), [&](int64_t task, int thread) {
    const ExpertBatch& batch = batches[task / innerPanels];
    const int64_t first = task % innerPanels * kPanelOutputs;
    Vec* sums = scratch[thread].sums;
    auto &gates = scratch[thread].products[0], &ups = scratch[thread].products[1];
    multiplyPanel(expertPanel(*batch.job, ExpertMatrix::gate, first, inner, latent), inputOf(batch), sums, gates);
    multiplyPanel(expertPanel(*batch.job, ExpertMatrix::up, first, inner, latent), inputOf(batch), sums, ups);
    for (int64_t row = 0; row < batch.rows; ++row) {
      for (int o = 0; o < kPanelOutputs; o += kLanes) {
        store(gates[row] + o, situ(load(gates[row] + o), load(ups[row] + o), op.caps));
      }
      hiddenOf(batch).arrange(row, first, kPanelOutputs, gates[row]);
    }
  });

  const int64_t latentPanels = latent / kPanelOutputs;
  work.pool.forEach(count * latentPanels, panelCost<Mxfp4>(meanRows, inner), [&](int64_t task, int thread) {
    const ExpertBatch& batch = batches[task / latentPanels];
    const int64_t first = task % latentPanels * kPanelOutputs;
    auto& products = scratch[thread].products[0];
    multiplyPanel(expertPanel(*batch.job, ExpertMatrix::down, first, latent, inner), hiddenOf(batch),
                  scratch[thread].sums, products);
    for (int64_t row = 0; row < batch.rows; ++row) {
      std::memcpy(op.out.at(batch.outputs[row] / choices, batch.outputs[row] % choices) + first, products[row],
                  sizeof products[row]);
    }
  });
}

inline void applyExperts(Workspace& work, const Experts& op, const std::vector<ExpertJob>& jobs) {
  ExpertBatch wave[kWaveRows];
  int64_t count = 0, waveRows = 0;
  for (const ExpertJob& job : jobs) {
    const auto outputs = static_cast<int64_t>(job.outputs.size());
    for (int64_t first = 0; first < outputs; first += kBatchRows) {
      const int64_t rows = std::min<int64_t>(kBatchRows, outputs - first);
      if (waveRows + rows > kWaveRows) {
        runWave(work, op, wave, count, waveRows);
        count = waveRows = 0;
      }
      wave[count++] = {&job, job.outputs.data() + first, rows, waveRows};
      waveRows += rows;
    }
  }
  if (count > 0) runWave(work, op, wave, count, waveRows);
}
