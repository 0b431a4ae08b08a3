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

struct Factors {
  uint32_t skipWords[kDoublings + 1];  // The factor for 2^i words.
};

// The blocks of one launch travel in its parameters. They are counted in quads, which are groups of four words.
template <int kBlocks>
struct Check : Factors {
  static constexpr int kMostSources = 8;
  const uint4* sources[kMostSources];
  int ends[kMostSources];  // The blocks before `ends[i]` lie in the sources up to i.
  uint32_t offsets[kBlocks], wanted[kBlocks];
  int quads[kBlocks];
};

// The first lane gets the sum of all lanes' stretches, each of which is 2^`doublings` words long.
__device__ uint32_t joinLanes(const Factors& check, uint32_t sum, int doublings) {
  for (int distance = 1; distance < kLanes; distance *= 2, doublings++) {
    sum = multiply(sum, check.skipWords[doublings]) ^ __shfl_down_sync(kAllLanes, sum, distance);
  }
  return sum;
}

template <int kBlocks>
__global__ void __launch_bounds__(kThreads) compare(float* flag, const __grid_constant__ Check<kBlocks> check) {
  __shared__ uint32_t afterRound[4][256];  // Each byte of a remainder, a round later.
  __shared__ uint32_t warpSums[kLanes];
  const int byte = threadIdx.x / 256, value = threadIdx.x % 256;
  afterRound[byte][value] = multiply(static_cast<uint32_t>(value) << 8 * byte, check.skipWords[kDoublings]);
  __syncthreads();

  int source = 0;
  while (static_cast<int>(blockIdx.x) >= check.ends[source]) source++;
  const uint4* block = check.sources[source] + check.offsets[blockIdx.x];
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
  if (laneIndex() == 0 && checksum != check.wanted[blockIdx.x]) *flag = 1;
}

Factors computeFactors() {
  constexpr uint32_t kXTo16 = 0x00008000;
  Factors factors{};
  uint32_t factor = kXTo16;
  for (uint32_t& skip : factors.skipWords) skip = factor = multiply(factor, factor);
  return factors;
}

template <int kBlocks>
void checkInTables(const Workspace& workspace, View flag, const std::vector<CheckJob>& jobs) {
  static_assert(kBlocks >= kMaxSpans);
  static const Factors factors = computeFactors();
  Check<kBlocks> check{factors, {}, {}, {}, {}, {}};
  int sources = 0, blocks = 0;
  const auto launchTable = [&] {
    if (blocks > 0) workspace.launch(compare<kBlocks>, {blocks, kThreads}, flag.data, check);
    sources = blocks = 0;
  };
  for (const CheckJob& job : jobs) {
    if (sources == check.kMostSources || blocks + static_cast<int>(job.spans.size()) > kBlocks) launchTable();
    for (size_t i = 0; i < job.spans.size(); i++) {
      if (job.checksums[i] == 0) continue;
      check.offsets[blocks] = static_cast<uint32_t>(job.spans[i].offset / sizeof(uint4));
      check.quads[blocks] = static_cast<int>(job.spans[i].bytes / sizeof(uint4));
      check.wanted[blocks++] = job.checksums[i];
    }
    check.sources[sources] = job.source.as<uint4>();
    check.ends[sources++] = blocks;
  }
  launchTable();
}

}  // namespace

void checkEach(const Workspace& workspace, View flag, const std::vector<CheckJob>& jobs) {
  constexpr int kMostBlocks = 320;  // Six experts, and about all that a launch's parameters hold.
  (jobs.size() == 1 ? checkInTables<kMaxSpans> : checkInTables<kMostBlocks>)(workspace, flag, jobs);
}

}  // namespace deltafin::cuda
