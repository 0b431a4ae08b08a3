// Routed experts: one product for gate and up together, then one for down, over many experts a launch.
#include "cuda/operations.cuh"
#include "cuda/product-few.cuh"
#include "cuda/product-many.cuh"

namespace deltafin::cuda {
namespace {

// A batch travels in the kernel's parameters, so launching one copies nothing and waits for nothing.
struct Batch {
  static constexpr int kMaxGroups = 32, kMaxOutputs = 384;
  struct Entry {
    const uint8_t* expert;
    int firstOutput, outputs;
  };
  Entry entries[kMaxGroups];
  int32_t outputs[kMaxOutputs];
};

// This is not inlined, because each thread of the large tiling calls it dozens of times.
__device__ __noinline__ float activate(float gate, float up, SituCaps caps) { return situ(gate, up, caps); }

template <bool kGateAndUp>
struct ExpertProduct {
  using Format = Mxfp4;
  static constexpr bool kPaired = kGateAndUp;

  View out, x;
  float* hidden;  // [output of the batch][inner]
  SituCaps caps;
  int inner;
  int64_t blockBytes;
  int weightRows, depth, groups;
  Batch batch;

  struct Group {
    const ExpertProduct& product;
    const uint8_t* expert;
    int firstOutput, rows;

    __device__ float* hiddenRow(int row) const { return product.hidden + (firstOutput + row) * product.inner; }
    __device__ int outputIndex(int row) const { return product.batch.outputs[firstOutput + row]; }
    __device__ const uint8_t* matrixOf(int weightRow) const {
      const int matrix = kGateAndUp ? weightRow / kTileWeights % 2 * 2 : 1;
      return expert + matrix * kBlocksPerMatrix * product.blockBytes;
    }
    // A chunk is 32 weights: 16 bytes of the matrix, and one of its scales.
    __device__ int firstChunk(unsigned weightRow) const {
      const int row = kGateAndUp ? weightRow / (2 * kTileWeights) * kTileWeights + weightRow % kTileWeights : weightRow;
      return row * (product.depth / kLaneColumns<Format>);
    }

    __device__ const float* input(int row) const {
      return kGateAndUp ? product.x.at(outputIndex(row) / product.out.heads) : hiddenRow(row);
    }
    __device__ const uint4* weights(int weightRow) const {
      return reinterpret_cast<const uint4*>(matrixOf(weightRow)) + firstChunk(weightRow);
    }
    __device__ const uint8_t* scales(int weightRow) const {
      return matrixOf(weightRow) + kWeightBlocks * product.blockBytes + firstChunk(weightRow);
    }
    __device__ void store(int row, int output, float gate, float up) const {
      hiddenRow(row)[output] = activate(gate, up, product.caps);
    }
    __device__ void store(int row, int output, float sum) const {
      product.out.at(outputIndex(row) / product.out.heads, outputIndex(row) % product.out.heads)[output] = sum;
    }
  };

  __device__ Group group(int index) const {
    const Batch::Entry& entry = batch.entries[index];
    return {*this, entry.expert, entry.firstOutput, entry.outputs};
  }
};

// Gathers jobs for one tiling and launches them whenever a batch is full.
class Batcher {
 public:
  Batcher(const Workspace& workspace, View out, View x, float* hidden, int inner, SituCaps caps, int groupRows)
      : workspace_(workspace), out_(out), x_(x), hidden_(hidden), inner_(inner), caps_(caps), groupRows_(groupRows) {}

  void add(const ExpertJob& job) {
    for (size_t first = 0; first < job.outputs.size(); first += groupRows_) {
      const int rows = static_cast<int>(std::min<size_t>(groupRows_, job.outputs.size() - first));
      if (groups_ == Batch::kMaxGroups || outputs_ + rows > Batch::kMaxOutputs) flush();
      batch_.entries[groups_++] = {job.blocks[0].as<uint8_t>(), outputs_, rows};
      std::copy_n(job.outputs.begin() + first, rows, batch_.outputs + outputs_);
      outputs_ += rows;
      largestGroup_ = std::max(largestGroup_, rows);
    }
  }

  void flush() {
    if (groups_ == 0) return;
    multiply<true>(2 * inner_, x_.cols);
    multiply<false>(x_.cols, inner_);
    groups_ = outputs_ = largestGroup_ = 0;
  }

 private:
  template <bool kGateAndUp>
  void multiply(int weightRows, int depth) const {
    const int64_t blockBytes = int64_t{x_.cols} * inner_ / kLaneColumns<Mxfp4>;
    const ExpertProduct<kGateAndUp> product{out_,       x_,         hidden_, caps_,   inner_,
                                            blockBytes, weightRows, depth,   groups_, batch_};
    if (groupRows_ == few::kGroupRows) {
      few::multiply(workspace_, product, largestGroup_);
    } else {
      many::multiply(workspace_, product);
    }
  }

  const Workspace& workspace_;
  const View out_, x_;
  float* const hidden_;
  const int inner_;
  const SituCaps caps_;
  const int groupRows_;
  Batch batch_{};
  int groups_ = 0, outputs_ = 0, largestGroup_ = 0;
};

constexpr size_t kFewOutputs = 4 * few::kGroupRows;

}  // namespace

void experts(Workspace workspace, View out, View x, const std::vector<ExpertJob>& jobs, int inner, SituCaps caps) {
  float* hidden = workspace.take<float>(size_t{Batch::kMaxOutputs} * inner);
  Batcher small(workspace, out, x, hidden, inner, caps, few::kGroupRows);
  Batcher large(workspace, out, x, hidden, inner, caps, many::kGroupRows);
  for (const ExpertJob& job : jobs) (job.outputs.size() <= kFewOutputs ? small : large).add(job);
  small.flush();
  large.flush();
}

}  // namespace deltafin::cuda
