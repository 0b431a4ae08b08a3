// The router's choice. A block scores one row's experts, and its first warp picks the best one at a time.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"

namespace deltafin::cuda {
namespace {

constexpr int kMaxExperts = 4096, kMaxChosen = 64, kThreads = 512;
constexpr uint32_t kTaken = 0, kNotANumber = 1;

// The result is an integer that sorts as the float does.
__device__ uint32_t rankOf(float value) {
  if (isnan(value)) return kNotANumber;
  const uint32_t bits = __float_as_uint(value);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

struct Candidate {
  uint32_t rank = kTaken;
  int id = INT_MAX;
};

__device__ Candidate bestOf(const uint32_t* ranks, int first, int stride, int count) {
  Candidate best;
  for (int id = first; id < count; id += stride) {
    if (ranks[id] > best.rank) best = {ranks[id], id};
  }
  return best;
}

__device__ Candidate bestOfWarp(Candidate own) {
  const uint32_t rank = __reduce_max_sync(kAllLanes, own.rank);
  return {rank, __reduce_min_sync(kAllLanes, own.rank == rank ? own.id : INT_MAX)};
}

__global__ void choose(View ids, View shares, View logits, View bias, float scaling) {
  __shared__ uint32_t ranks[kMaxExperts];
  __shared__ float scores[kMaxExperts];
  __shared__ int chosen[kMaxChosen];
  const int row = blockIdx.x, lane = laneIndex(), experts = logits.cols;
  for (int id = threadIdx.x; id < experts; id += kThreads) {
    scores[id] = sigmoid(logits.at(row)[id]);
    ranks[id] = rankOf(scores[id] + bias.data[id]);
  }
  __syncthreads();
  if (warpIndex() != 0) return;

  // Each lane knows the best of every 32nd expert. When that one is taken, the whole warp finds its successor.
  Candidate own = bestOf(ranks, lane, kLanes, experts);
  float total = 0;
  for (int choice = 0; choice < ids.cols; choice++) {
    const int id = bestOfWarp(own).id, owner = id % kLanes;
    total += scores[id];
    __syncwarp();
    if (lane == owner) {
      ranks[id] = kTaken;
      chosen[choice] = id;
    }
    __syncwarp();
    const Candidate successor = bestOfWarp(bestOf(ranks, owner + lane * kLanes, kLanes * kLanes, experts));
    if (lane == owner) own = successor;
  }
  for (int choice = lane; choice < ids.cols; choice += kLanes) {
    ids.at(row)[choice] = __int_as_float(chosen[choice]);
    shares.at(row)[choice] = scores[chosen[choice]] / (total + 1e-20f) * scaling;
  }
}

}  // namespace

void route(const Workspace& workspace, View ids, View shares, View logits, View bias, float scaling) {
  workspace.launch(choose, {logits.rows, kThreads}, ids, shares, logits, bias, scaling);
}

}  // namespace deltafin::cuda
