// How one GPU thread decodes one stream of a packed expert block. It also compiles for the host, where it is fuzzed.
//
// Neighbouring threads read far apart, so each loads 16 bytes at a time, a round before it needs them, and keeps them
// in a ring of its own in shared memory.
#pragma once

#include "packing/block-format.h"

namespace deltafin::packing {

constexpr uint32_t kRingWords = 16;

HOST_DEVICE uint32_t swapBytes(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __byte_perm(word, 0, 0x0123);
#else
  return __builtin_bswap32(word);
#endif
}

// The 32 bits of `high` and `low` that follow the first `skip` % 32.
HOST_DEVICE uint32_t bitsAfter(uint32_t high, uint32_t low, uint32_t skip) {
#ifdef __CUDA_ARCH__
  return __funnelshift_l(low, high, skip);
#else
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) << skip % 32 >> 32);
#endif
}

// The symbols of two table entries, in the low half.
HOST_DEVICE uint32_t joinSymbols(uint32_t first, uint32_t second) {
#ifdef __CUDA_ARCH__
  return __byte_perm(first, second, 0x2251);
#else
  return first >> 8 | (second & 0xff00);
#endif
}

// The words of this thread's ring are `kRingStride` apart. `packedBytes` is a multiple of 16.
template <int kRingStride>
class StreamDecoder {
 public:
  HOST_DEVICE StreamDecoder(const uint8_t* packed, uint32_t packedBytes, uint32_t start, const uint16_t* table,
                            uint32_t* ring)
      : packed_(packed), lastQuad_(packedBytes - sizeof(Quad)), table_(table), ring_(ring) {
    start = smaller(start, packedBytes);
    bit_ = start * 8;
    filled_ = start / sizeof(Quad) * 4;
    loadNext();
  }

  HOST_DEVICE Quad nextChunk() {
    // Sixteen codes, from anywhere in a word, reach into at most eight words.
    ROLLED_ON_DEVICE
    while (filled_ < bit_ / 32 + 8) {
      volatile uint32_t* target = &word(filled_);
      UNROLLED_ON_DEVICE
      for (int i = 0; i < 4; i++) target[i * kRingStride] = swapBytes(next_.words[i]);
      filled_ += 4;
      loadNext();
    }
    Window window{word(bit_ / 32), word(bit_ / 32 + 1), word(bit_ / 32 + 2)};
    Quad chunk;
    UNROLLED_ON_DEVICE
    for (int i = 0; i < 4; i++) {
      const uint32_t low = nextTwo(window);
      chunk.words[i] = low | nextTwo(window) << 16;
    }
    return chunk;
  }

 private:
  // The word that holds the next bit, and the two after it. With the third at hand, no look-up waits for the ring.
  struct Window {
    uint32_t high, low, ahead;
  };

  // Volatile, or the compiler puts off reading a word until it is needed.
  HOST_DEVICE volatile uint32_t& word(uint32_t number) const { return ring_[number % kRingWords * kRingStride]; }

  // Past the end of the block this repeats its last bytes, which a sound stream never uses.
  HOST_DEVICE void loadNext() { next_ = loadFrom<Quad>(packed_ + smaller(filled_ * 4, lastQuad_)); }

  HOST_DEVICE uint32_t nextTwo(Window& window) {
    const uint32_t bits = bitsAfter(window.high, window.low, bit_);
    const uint32_t first = table_[bits >> (32 - kLongestCode)];
    const uint32_t second = table_[bitsAfter(bits, 0, first) >> (32 - kLongestCode)];
    const uint32_t length = (first + second) % 32;
    const bool leavesWord = length >= 32 - bit_ % 32;
    bit_ += length;
    window = {leavesWord ? window.low : window.high, leavesWord ? window.ahead : window.low, word(bit_ / 32 + 2)};
    return joinSymbols(first, second);
  }

  const uint8_t* const packed_;
  const uint32_t lastQuad_;
  const uint16_t* const table_;
  uint32_t* const ring_;
  uint32_t bit_, filled_;  // In bits and in words, from the start of the packed block.
  Quad next_;
};

// Writes one stream's chunks into the block, and returns its share of the bundle's hash.
template <int kRingStride>
HOST_DEVICE uint32_t unpackStream(StreamDecoder<kRingStride> decoder, uint32_t bundle, int stream, uint8_t* block,
                                  uint32_t blockBytes) {
  const uint32_t end = smaller((bundle + 1) * kBundleBytes, blockBytes), start = startColumn(bundle);
  uint32_t columns[4] = {start, start, start, start}, hash = 0;
  for (uint32_t at = bundle * kBundleBytes + stream * kChunkBytes; at < end; at += kRoundBytes) {
    const Quad chunk = decoder.nextChunk();
    storeTo(block + at, chunk);
    UNROLLED_ON_DEVICE
    for (int i = 0; i < 4; i++) columns[i] = mixColumn(columns[i], chunk.words[i]);
  }
  UNROLLED_ON_DEVICE
  for (int i = 0; i < 4; i++) hash += weighColumn(columns[i], 4 * stream + i);
  return hash;
}

}  // namespace deltafin::packing
