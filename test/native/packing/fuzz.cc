// Gives every decoder sound, damaged and foreign bytes, under the sanitizers. Arguments: a seed and a number of rounds.
// Each input and output is a heap block of exactly its size, so that one byte too far is an error.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "cpu/target.h"
#include "packing/bundle-decoders.h"
#include "packing/expert-block.h"
#include "packing/stream-decoder.h"
#include "packing/weights.h"

using namespace deltafin;
using namespace deltafin::packing;
using cpu::WeightRow;
using Bytes = std::vector<uint8_t>;

// The CPU's decoder at the width of AVX-512, which the conformance suite reaches only on a processor that has it.
namespace wide {
constexpr int kLanes = 16;
#include "cpu/kernels/vector.h"
// It needs the vector type.
#include "cpu/kernels/unpack.h"
}  // namespace wide

namespace {

std::mt19937 generator;
size_t below(size_t count) { return generator() % count; }

#define EXPECT(holds) ((holds) ? void() : (std::printf("line %d: %s\n", __LINE__, #holds), std::exit(1)))

Bytes noise(size_t count) {
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(generator());
  return bytes;
}

// Changes a few bytes, mostly in the tables at either end, or the length, or everything.
Bytes harm(const Bytes& sound) {
  const size_t kind = below(8), size = kind == 0 ? 16 * (1 + below(sound.size() / 16)) : sound.size();
  if (kind == 1) return noise(size);
  Bytes bytes(sound.begin(), sound.begin() + size);
  for (size_t left = kind == 0 ? 0 : 1 + below(3); left > 0; left--) {
    const size_t near = below(std::min<size_t>(size, kind < 4 ? 40 : 400));
    bytes[kind < 5 ? near : kind < 7 ? size - 1 - near : below(size)] = below(3) == 0 ? 255 : generator();
  }
  return bytes;
}

// What native/cuda/unpack-blocks.cu does, one thread after another.
bool unpackAsGpu(const Bytes& packed, Bytes& block) {
  BlockHeader header;
  const size_t entries = readBlockHeader(packed.data(), packed.size(), block.size(), header);
  if (entries == 0) return false;
  std::vector<uint16_t> table(kTableEntries);
  for (int thread = 0; thread < 3; thread++) fillTable(header, packed.data(), table.data(), thread, 3);
  bool isSound = true;
  for (uint32_t bundle = 0; bundle < bundleCount(block.size()); bundle++) {
    const auto entry = loadFrom<BundleEntry>(packed.data() + entries + bundle * sizeof(BundleEntry));
    uint32_t hash = 0;
    for (int stream = 0; stream < kBundleStreams; stream++) {
      std::vector<uint32_t> ring(kRingWords, generator());
      const StreamDecoder<1> decoder(packed.data(), packed.size(), entry.offset + entry.streamStarts[stream],
                                     table.data(), ring.data());
      hash += unpackStream(decoder, bundle, stream, block.data(), block.size());
    }
    isSound &= hash == entry.hash;
  }
  return isSound;
}

// Returns how many decoders gave `raw`. The others must have reported damage.
size_t decodersThatAccept(const Bytes& packed, const Bytes& raw) {
  size_t accepting = 0;
  const auto judge = [&](const auto& unpack) {
    Bytes block(raw.size(), 0xa5);
    if (!unpack(block)) return;
    EXPECT(block == raw);
    accepting++;
  };
  for (const BundleDecoder& decoder : bundleDecoders()) {
    judge([&](Bytes& out) {
      return unpackExpertBlockWith(decoder, packed.data(), packed.size(), out.data(), out.size());
    });
  }
  judge([&](Bytes& out) { return unpackAsGpu(packed, out); });
  return accepting;
}

// Returns how many damaged blocks were refused.
size_t fuzzBlock() {
  // Skewed bytes, with a stretch of noise that takes the longest codes.
  Bytes raw = noise(16 * (1 + below(below(2) ? 40 : 2200)));
  const size_t spread = 1 + below(8), noisy = below(raw.size()), noisyBytes = below(3) * below(raw.size() / 16);
  for (size_t at = 0; at < raw.size(); at++) {
    if (at - noisy >= noisyBytes) raw[at] = __builtin_ctz(generator() | 1 << 20) * spread + raw[at] % spread;
  }
  const bool isScales = below(2);
  Bytes room(below(8) == 0 ? below(raw.size()) : raw.size());
  const size_t bytes = packExpertBlock(raw.data(), raw.size(), isScales, room.data(), room.size());
  if (bytes == 0) return 0;
  if (!isScales) foldZeros(raw.data(), raw.size(), raw.data());
  const Bytes packed(room.begin(), room.begin() + bytes);
  EXPECT(decodersThatAccept(packed, raw) == bundleDecoders().size() + 1);
  size_t refused = 0;
  for (int round = 0; round < 8; round++) refused += decodersThatAccept(harm(packed), raw) == 0;
  return refused;
}

// Some values as the CPU's product decodes them. Unless the bytes are damaged, the GPU's way must agree.
Bytes decodeRun(const Bytes& packed, size_t values, size_t first, size_t count, bool isSound) {
  const PackedWeights weights(packed.data(), packed.size(), values);
  std::vector<uint16_t> tile(wide::TileDecoder::roomFor(count));
  wide::TileDecoder decoder(weights, tile.data());
  const uint8_t* start = decoder.add(first, count, 1).weights;
  decoder.finish();
  for (size_t at = 0; at < count; at += 8) {
    const Quad octet = decodeOctet(weights, first + at);
    EXPECT(std::memcmp(&octet, start + 2 * at, sizeof octet) == 0 || !isSound);
  }
  return {start, start + 2 * count};
}

size_t fuzzWeights() {
  const size_t values = 16 + below(6000), top = 60 + below(100), oneIn = 4 + below(200);
  Bytes raw = noise(2 * values);
  for (size_t at = 0; at < raw.size(); at += 2) {
    const uint32_t exponent = top - __builtin_ctz(generator() | 1 << 20);
    if (below(oneIn) > 0) storeTo<uint16_t>(&raw[at], (loadFrom<uint16_t>(&raw[at]) & 0x807f) | exponent << 7);
  }
  Bytes room(below(8) == 0 ? below(raw.size()) : raw.size()), out(raw.size());
  const size_t bytes = packWeights(raw.data(), values, room.data(), room.size(), 1);
  if (bytes == 0) return 0;
  const Bytes packed(room.begin(), room.begin() + bytes);
  EXPECT(unpackWeights(packed.data(), bytes, out.data(), values) && out == raw);
  const size_t first = 16 * below(values / 16), count = 16 * (1 + below((values - first) / 16));
  EXPECT(decodeRun(packed, values, first, count, true) == Bytes(&raw[2 * first], &raw[2 * first] + 2 * count));
  size_t refused = 0;
  for (int round = 0; round < 8; round++) {
    const Bytes damaged = harm(packed);
    const bool accepted = unpackWeights(damaged.data(), damaged.size(), out.data(), values);
    EXPECT(accepted == (damaged == packed));
    refused += !accepted;
    if (damaged.size() >= PackedLayout(values).patches) decodeRun(damaged, values, first, count, false);
  }
  return refused;
}

}  // namespace

int main(int, char** arguments) {
  generator.seed(std::atoi(arguments[1]));
  size_t blocks = 0, matrices = 0;
  for (int round = std::atoi(arguments[2]); round > 0; round--) blocks += fuzzBlock(), matrices += fuzzWeights();
  std::printf("%zu damaged blocks and %zu damaged matrices were refused\n", blocks, matrices);
}
