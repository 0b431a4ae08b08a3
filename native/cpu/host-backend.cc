// Copies, and the operations that gain nothing from wide vectors.
#include "cpu/host-backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/blocks.h"
#include "packing/expert-block.h"

namespace deltafin::cpu {
namespace {

constexpr size_t kMaxBufferBytes = size_t{1} << 44;
constexpr size_t kCopyPieceBytes = 2 << 20;
constexpr int kMaxRoutedExperts = 4096;

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

struct Candidate {
  float rank;
  int32_t id;

  bool operator<(const Candidate& other) const { return rank > other.rank || (rank == other.rank && id < other.id); }
};

}  // namespace

HostBackend::HostBackend(const BackendOptions& options)
    : work_(options.threads), instructionSet_(options.instructionSet) {}

BackendInfo HostBackend::info() const {
  const int threads = work_.pool.size();
  const std::string count = std::to_string(threads) + (threads == 1 ? " thread" : " threads");
  BackendInfo info{"CPU (" + instructionSet_ + ", " + count + ")", true, kMaxBufferBytes};
  info.multipliesPacked = info.unpacksBlocks = true;
  return info;
}

std::unique_ptr<Buffer> HostBackend::wrap(std::byte* host, size_t bytes) {
  auto buffer = std::make_unique<Buffer>();
  buffer->data = host;
  buffer->bytes = bytes;
  buffer->wrapped = true;
  return buffer;
}

void HostBackend::move(void* target, const void* source, size_t bytes) {
  work_.pool.forEach((bytes + kCopyPieceBytes - 1) / kCopyPieceBytes, kCopyPieceBytes, [&](int64_t piece, int) {
    const size_t start = piece * kCopyPieceBytes;
    std::memmove(static_cast<char*>(target) + start, static_cast<const char*>(source) + start,
                 std::min(kCopyPieceBytes, bytes - start));
  });
}

void HostBackend::fill(const Tensor& out, float value) {
  work_.forEachLine(out, 4, [&](int64_t row, int64_t head) { std::fill_n(out.at(row, head), out.cols, value); });
}

void HostBackend::copy(const Tensor& out, const Tensor& x) {
  work_.forEachLine(out, 8, [&](int64_t row, int64_t head) {
    std::memmove(out.at(row, head), x.at(row, head), out.cols * sizeof(float));
  });
}

void HostBackend::rotate(const Tensor& x, const Tensor& turns, bool adjacent) {
  const int64_t step = adjacent ? 2 : 1, gap = adjacent ? 1 : turns.cols;
  work_.forEachLine(x, 16, [&](int64_t row, int64_t head) {
    const float *cosines = turns.at(row, 0), *sines = turns.at(row, 1);
    for (int64_t i = 0; i < turns.cols; ++i) {
      float* pair = x.at(row, head) + i * step;
      const float a = pair[0], b = pair[gap];
      pair[0] = a * cosines[i] - b * sines[i];
      pair[gap] = a * sines[i] + b * cosines[i];
    }
  });
}

void HostBackend::route(const Tensor& ids, const Tensor& shares, const Tensor& logits, const Tensor& bias,
                        float scaling) {
  work_.forEachLine(logits, 128, [&](int64_t row, int64_t) {
    Candidate candidates[kMaxRoutedExperts];
    for (int32_t id = 0; id < logits.cols; ++id) {
      const float rank = sigmoid(logits.at(row)[id]) + bias.at(0)[id];
      // NaN goes first, so that it reaches the shares and fails the request.
      candidates[id] = {std::isnan(rank) ? INFINITY : rank, id};
    }
    std::partial_sort(candidates, candidates + ids.cols, candidates + logits.cols);
    float* share = shares.at(row);
    float total = 0;
    for (int64_t choice = 0; choice < ids.cols; ++choice) {
      ids.at<int32_t>(row)[choice] = candidates[choice].id;
      total += share[choice] = sigmoid(logits.at(row)[candidates[choice].id]);
    }
    for (int64_t choice = 0; choice < ids.cols; ++choice) share[choice] = share[choice] / (total + 1e-20f) * scaling;
  });
}

void HostBackend::argmax(const Tensor& out, const Tensor& x) {
  work_.forEachLine(x, 4, [&](int64_t row, int64_t) {
    const float* values = x.at(row);
    float peak = -INFINITY;
    int64_t best = 0;
    for (int64_t col = 0; col < x.cols; ++col) {
      if (values[col] > peak) peak = values[best = col];
    }
    if (out.cols > 2) {
      double total = 0;
      for (int64_t col = 0; col < x.cols; ++col) total += std::exp(values[col] - values[best]);
      out.at(row)[2] = static_cast<float>(total);
    }
    out.at(row)[1] = values[best];
    out.at(row)[0] = static_cast<float>(best);
  });
}

template <typename IsSound>
void HostBackend::flagDamage(const Tensor& flag, const std::vector<Span>& spans, const IsSound& isSound) {
  std::atomic<bool> isDamaged{false};
  work_.pool.forEach(spans.size(), spans[0].bytes, [&](int64_t index, int) {
    if (!isSound(index, spans[index])) isDamaged = true;
  });
  if (isDamaged) *flag.at(0) = 1;
}

void HostBackend::checkSpans(Stream, const Tensor& flag, Address source, const std::vector<Span>& spans,
                             const std::vector<uint32_t>& checksums) {
  flagDamage(flag, spans, [&](int64_t index, Span span) {
    return checksums[index] == 0 || io::crc32c(source.as<uint8_t>() + span.offset, span.bytes) == checksums[index];
  });
}

void HostBackend::unpackBlocks(Stream, const Tensor& flag, Address target, Address source,
                               const std::vector<Span>& spans, size_t blockBytes) {
  flagDamage(flag, spans, [&](int64_t index, Span span) {
    const uint8_t* stored = source.as<uint8_t>() + span.offset;
    uint8_t* block = target.as<uint8_t>() + index * blockBytes;
    if (span.bytes < blockBytes) return packing::unpackExpertBlock(stored, span.bytes, block, blockBytes);
    std::memmove(block, stored, blockBytes);
    return true;
  });
}

}  // namespace deltafin::cpu
