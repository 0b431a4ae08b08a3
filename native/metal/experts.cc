// Launch geometry and arguments of the routed experts' MXFP4 products.
#include <tuple>
#include <utility>

#include "metal/tiling.h"

namespace deltafin::metal {
namespace {

// Bounds the scratch memory for the experts' inner activations.
constexpr size_t kRowsPerRound = 512;

// For eight weights a thread loads a word of them and a scale byte.
constexpr WeightFormat kMxfp4{Kernel::mxfp4Rows1, Kernel::mxfp4Rows4, Kernel::mxfp4Rows8, Kernel::mxfp4Tiled, 5.0 / 8};

// Up to kRowsPerExpertLaunch of the rows that chose one expert. Their inner activations lie together in scratch memory.
struct ExpertRows {
  const ExpertJob* job;
  size_t firstOutput, rows, firstScratchRow;
};

struct Round {
  std::vector<ExpertRows> groups;
  size_t rows = 0;
};

std::vector<Round> roundsOf(const std::vector<ExpertJob>& jobs) {
  std::vector<Round> rounds;
  for (const ExpertJob& job : jobs) {
    for (size_t first = 0; first < job.outputs.size(); first += kRowsPerExpertLaunch) {
      const size_t rows = std::min<size_t>(kRowsPerExpertLaunch, job.outputs.size() - first);
      if (rounds.empty() || rounds.back().rows + rows > kRowsPerRound) rounds.emplace_back();
      rounds.back().groups.push_back({&job, first, rows, rounds.back().rows});
      rounds.back().rows += rows;
    }
  }
  return rounds;
}

enum class Matrix { gate = 0, down = 1, up = 2 };

// Expert products that do not depend on each other: the first waits for earlier work, and the rest run beside it.
class ProductWave {
 public:
  ProductWave(Queue& queue, KernelSet kernels, int64_t outputs, int64_t cols)
      : queue_(queue), kernels_(kernels), outputs_(outputs), cols_(cols) {}

  // One launch for each run of blocks that lie together. `place` gives a row's offsets in `x` and `out`.
  template <typename Place>
  void add(const ExpertRows& group, Matrix matrix, Address out, Address x, Place place) {
    Mxfp4Arguments arguments{};
    arguments.rows = narrow(group.rows);
    arguments.cols = narrow(cols_);
    for (size_t i = 0; i < group.rows; ++i) {
      std::tie(arguments.xAt[i], arguments.outAt[i]) =
          place(group.job->outputs[group.firstOutput + i], group.firstScratchRow + i);
    }
    const Address* blocks = &group.job->blocks[static_cast<int>(matrix) * kBlocksPerMatrix];
    const int64_t outputsPerBlock = outputs_ / kWeightBlocks;
    for (int first = 0, end = 0; first < kWeightBlocks; first = end) {
      end = endOfRun(blocks, first);
      const int64_t firstOutput = first * outputsPerBlock;
      const Address scales = advanced(blocks[kWeightBlocks], firstOutput * cols_ / 32);
      arguments.outputs = narrow((end - first) * outputsPerBlock);
      arguments.scalesSkew = skewOf(scales);
      const Tiling tiling = tilingOf(kMxfp4, kernels_, {arguments.rows, arguments.outputs, cols_, 1});
      queue_.launch(tiling.kernel, tiling.geometry, arguments,
                    {advanced(out, firstOutput * sizeof(float)), x, blocks[first], wordBelow(scales)},
                    std::exchange(order_, Order::besideEarlier));
    }
  }

 private:
  int endOfRun(const Address* blocks, int first) const {
    const size_t blockBytes = outputs_ * cols_ / 32;
    int end = first + 1;
    while (end < kWeightBlocks && blocks[end].buffer == blocks[first].buffer &&
           blocks[end].offset == blocks[end - 1].offset + blockBytes) {
      ++end;
    }
    return end;
  }

  Queue& queue_;
  KernelSet kernels_;
  int64_t outputs_, cols_;
  Order order_ = Order::afterEarlier;
};

}  // namespace

void MetalBackend::experts(const Tensor& out, const Tensor& x, const std::vector<ExpertJob>& jobs, int64_t inner,
                           SituCaps caps) {
  using Offsets = std::pair<uint64_t, uint64_t>;
  const auto intoScratch = [&](int64_t output, int64_t row) {
    return Offsets(output / out.heads * x.rowStride, row * inner);
  };
  const auto intoOutput = [&](int64_t output, int64_t row) {
    return Offsets(row * inner, output / out.heads * out.rowStride + output % out.heads * out.headStride);
  };

  for (const Round& round : roundsOf(jobs)) {
    const size_t bytes = round.rows * inner * sizeof(float);
    const Tensor gates = contiguous(scratch(2 * bytes), round.rows, 1, inner);
    Tensor ups = gates;
    ups.offset += bytes;

    ProductWave widening(*queue_, kernels_, inner, x.cols);
    for (const ExpertRows& group : round.groups) {
      widening.add(group, Matrix::gate, gates, x, intoScratch);
      widening.add(group, Matrix::up, ups, x, intoScratch);
    }
    elementwise(Elementwise::situ, gates, gates, ups, caps);
    ProductWave narrowing(*queue_, kernels_, x.cols, inner);
    for (const ExpertRows& group : round.groups) narrowing.add(group, Matrix::down, out, gates, intoOutput);
  }
}

}  // namespace deltafin::metal
