// CRC32C of blocks in device memory, one thread block each.
//
// A CRC is the sum of the message's words, each times the power of x that its distance from the end gives. So a thread
// can sum every 4,096th word on its own, and the threads' sums are then joined in pairs.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"

namespace deltafin::cuda {
namespace {

constexpr int kThreads = kLanes * kLanes;
constexpr int kDoublings = 12;  // From one word to a round of four words a thread.
static_assert(4 * kThreads == 1 << kDoublings);

// Of two remainders. The highest bit is the constant term, as in the checksum itself.
__host__ __device__ inline uint32_t multiply(uint32_t a, uint32_t b) {
  constexpr uint32_t kPolynomial = 0x82f63b78;
  uint32_t product = 0;
  for (int bit = 31; bit >= 0; bit--) {
    if (a >> bit & 1) product ^= b;
    b = b >> 1 ^ (b & 1 ? kPolynomial : 0);
  }
  return product;
}

struct Check {
  const uint4* blocks[kMaxSpans];
  int quads[kMaxSpans];                // Groups of four words in each block.
  uint32_t skipWords[kDoublings + 1];  // The factor for 2^i words.
  uint32_t wanted[kMaxSpans];
};

// The first lane gets the sum of all lanes' stretches, each of which is 2^`doublings` words long.
__device__ uint32_t joinLanes(const Check& check, uint32_t sum, int doublings) {
  for (int distance = 1; distance < kLanes; distance *= 2, doublings++) {
    sum = multiply(sum, check.skipWords[doublings]) ^ __shfl_down_sync(kAllLanes, sum, distance);
  }
  return sum;
}

__global__ void __launch_bounds__(kThreads) compare(float* flag, const __grid_constant__ Check check) {
  __shared__ uint32_t afterRound[4][256];  // Each byte of a remainder, a round later.
  __shared__ uint32_t warpSums[kLanes];
  const int byte = threadIdx.x / 256, value = threadIdx.x % 256;
  afterRound[byte][value] = multiply(static_cast<uint32_t>(value) << 8 * byte, check.skipWords[kDoublings]);
  __syncthreads();

  const uint4* block = check.blocks[blockIdx.x];
  const int quads = check.quads[blockIdx.x];
  uint32_t sums[4] = {};
  // The rounds end with the block. Zeros before its start change nothing.
  const int start = quads - divideUp(quads, kThreads) * kThreads;
#pragma unroll 4
  for (int at = start + threadIdx.x; at < quads; at += kThreads) {
    const uint4 quad = at < 0 ? uint4{} : block[at];
    const uint32_t words[4] = {at == 0 ? ~quad.x : quad.x, quad.y, quad.z, quad.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const uint32_t sum = sums[i];
      sums[i] = words[i] ^ afterRound[0][sum & 255] ^ afterRound[1][sum >> 8 & 255] ^ afterRound[2][sum >> 16 & 255] ^
                afterRound[3][sum >> 24];
    }
  }

  uint32_t sum = sums[0];
  for (int i = 1; i < 4; i++) sum = multiply(sum, check.skipWords[0]) ^ sums[i];
  sum = joinLanes(check, sum, 2);
  if (laneIndex() == 0) warpSums[warpIndex()] = sum;
  __syncthreads();
  if (warpIndex() != 0) return;
  const uint32_t checksum = ~multiply(joinLanes(check, warpSums[laneIndex()], 7), check.skipWords[0]);
  const uint32_t wanted = check.wanted[blockIdx.x];
  if (laneIndex() == 0 && wanted != 0 && checksum != wanted) *flag = 1;
}

Check withFactors() {
  constexpr uint32_t kXTo16 = 0x00008000;
  Check check{};
  uint32_t factor = kXTo16;
  for (uint32_t& skip : check.skipWords) skip = factor = multiply(factor, factor);
  return check;
}

}  // namespace

void checkSpans(const Workspace& workspace, View flag, const std::byte* source, const std::vector<Span>& spans,
                const std::vector<uint32_t>& checksums) {
  static const Check factors = withFactors();
  Check check = factors;
  for (size_t i = 0; i < spans.size(); i++) {
    check.blocks[i] = reinterpret_cast<const uint4*>(source + spans[i].offset);
    check.quads[i] = static_cast<int>(spans[i].bytes / sizeof(uint4));
  }
  std::copy(checksums.begin(), checksums.end(), check.wanted);
  workspace.launch(compare, {static_cast<int64_t>(checksums.size()), kThreads}, flag.data, check);
}

}  // namespace deltafin::cuda
