// Unpacks expert blocks, with one thread for each stream. A block's few hundred streams are spread over several thread
// blocks, because a layer waits for a single expert and that must already reach every multiprocessor.
// Even so, each stream is one long chain of look-ups, and several experts in a launch fill each other's waits.
#include "cuda/device-math.cuh"
#include "cuda/operations.cuh"
#include "packing/stream-decoder.h"

namespace deltafin::cuda {
namespace {

using namespace packing;

constexpr int kBundles = 16, kThreads = kBundles * kBundleStreams;  // Of one thread block.

struct Job {
  uint8_t* target;
  const uint8_t* source;
  uint32_t spans, offsets[kMaxSpans], storedBytes[kMaxSpans];
};

constexpr size_t kMostJobs = 7;  // What a launch's parameters hold.

template <size_t kJobs>
struct Unpacking {
  float* flag;
  uint32_t blockBytes, parts;  // A part is what one thread block takes of a block.
  uint32_t mostSpans;
  Job jobs[kJobs];
};

__device__ void copyPart(uint8_t* block, const uint8_t* stored, uint32_t blockBytes, uint32_t part) {
  constexpr uint32_t kPartBytes = kBundles * kBundleBytes;
  const uint32_t end = min(blockBytes, (part + 1) * kPartBytes);
#pragma unroll 4
  for (uint32_t at = part * kPartBytes + threadIdx.x * sizeof(Quad); at < end; at += kThreads * sizeof(Quad)) {
    storeTo(block + at, loadFrom<Quad>(stored + at));
  }
}

template <size_t kJobs>
__global__ void __launch_bounds__(kThreads) unpack(const __grid_constant__ Unpacking<kJobs> work) {
  __shared__ uint16_t table[kTableEntries];
  __shared__ uint32_t rings[kRingWords * kThreads];
  __shared__ Quad head[(sizeof(BlockHeader) + kSymbols) / sizeof(Quad)];
  const uint32_t part = blockIdx.x % work.parts, span = blockIdx.x / work.parts % work.mostSpans;
  const Job& job = work.jobs[blockIdx.x / work.parts / work.mostSpans];
  if (span >= job.spans) return;
  const uint32_t storedBytes = job.storedBytes[span];
  const uint8_t* stored = job.source + job.offsets[span];
  uint8_t* block = job.target + size_t{span} * work.blockBytes;
  __builtin_assume(__isGlobal(stored) && __isGlobal(block));
  if (storedBytes == work.blockBytes) return copyPart(block, stored, work.blockBytes, part);

  // The header and the symbols come in one load, since filling the table reads them again and again.
  const uint32_t headAt = threadIdx.x * sizeof(Quad);
  if (headAt < sizeof head && headAt < storedBytes) head[threadIdx.x] = loadFrom<Quad>(stored + headAt);
  __syncthreads();
  const auto* headBytes = reinterpret_cast<const uint8_t*>(head);
  BlockHeader header;
  const size_t entries = readBlockHeader(headBytes, storedBytes, work.blockBytes, header);
  if (entries == 0) {
    *work.flag = 1;
    return;
  }
  fillTable(header, headBytes, table, threadIdx.x, kThreads);
  __syncthreads();

  const uint32_t bundle = part * kBundles + threadIdx.x / kBundleStreams;
  const int stream = threadIdx.x % kBundleStreams;
  uint32_t hash = 0, wanted = 0;
  if (bundle < bundleCount(work.blockBytes)) {
    const auto* entry = reinterpret_cast<const BundleEntry*>(stored + entries) + bundle;
    wanted = entry->hash;
    // In every round some lane of a warp starts on a new sector, and all would wait for it to come from memory.
    const uint32_t first = min(entry->offset, storedBytes), end = min(first + kBundleBytes, storedBytes);
    for (uint32_t at = first + stream * kSectorBytes; at < end; at += kBundleStreams * kSectorBytes) {
      prefetchSector(stored + at);
    }
    const StreamDecoder<kThreads> decoder(stored, storedBytes, entry->offset + entry->streamStarts[stream], table,
                                          rings + threadIdx.x);
    hash = unpackStream(decoder, bundle, stream, block, work.blockBytes);
  }
#pragma unroll
  for (int distance = kBundleStreams / 2; distance > 0; distance /= 2)
    hash += __shfl_xor_sync(kAllLanes, hash, distance);
  if (hash != wanted) *work.flag = 1;
}

template <size_t kJobs>
void unpackTogether(const Workspace& workspace, View flag, const UnpackJob* jobs, size_t count, size_t blockBytes) {
  Unpacking<kJobs> work{
      flag.data, static_cast<uint32_t>(blockBytes), divideUp(bundleCount(blockBytes), kBundles), 0, {}};
  for (size_t i = 0; i < count; i++) {
    Job& job = work.jobs[i];
    job.target = jobs[i].target.as<uint8_t>();
    job.source = jobs[i].source.as<uint8_t>();
    for (const Span& span : jobs[i].spans) {
      job.offsets[job.spans] = static_cast<uint32_t>(span.offset);
      job.storedBytes[job.spans++] = static_cast<uint32_t>(span.bytes);
    }
    work.mostSpans = std::max(work.mostSpans, job.spans);
  }
  workspace.launch(unpack<kJobs>, {static_cast<int64_t>(count * work.mostSpans * work.parts), kThreads}, work);
}

}  // namespace

void unpackEach(const Workspace& workspace, View flag, const std::vector<UnpackJob>& jobs, size_t blockBytes) {
  for (size_t first = 0; first < jobs.size(); first += kMostJobs) {
    const size_t count = std::min(kMostJobs, jobs.size() - first);
    // A lone expert, which a layer is often waiting for, is launched without the large table.
    (count == 1 ? unpackTogether<1> : unpackTogether<kMostJobs>)(workspace, flag, &jobs[first], count, blockBytes);
  }
}

}  // namespace deltafin::cuda
