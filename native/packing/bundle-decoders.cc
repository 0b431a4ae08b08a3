// Bundles decoded by scalar streams side by side, and by AVX2 with one stream in each lane.
#include "packing/bundle-decoders.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace deltafin::packing {
namespace {

// One load of 64 bits, from anywhere in a byte, holds this many codes.
constexpr int kCodesPerLoad = 4;

// Each look-up waits for the one before it in its stream, so four streams take turns.
HOST_DEVICE void decodeInTurns(const uint16_t* table, BundleWork* bundles, int count, int rounds) {
  constexpr int kTogether = 4;
  for (BundleWork* bundle = bundles; bundle < bundles + count; bundle++) {
    const uint8_t* const streams = bundle->streams;
    for (int first = 0; first < kBundleStreams; first += kTogether) {
      uint32_t bits[kTogether];
      std::memcpy(bits, bundle->bits + first, sizeof bits);
      uint8_t* out = bundle->out + first * kChunkBytes;
      for (int round = 0; round < rounds; round++, out += kRoundBytes) {
#pragma GCC unroll 4
        for (int at = 0; at < kChunkBytes; at += kCodesPerLoad) {
#pragma GCC unroll 4
          for (int i = 0; i < kTogether; i++) {
            // The lowest bit moves up with the shifts, and so counts them.
            uint64_t window = __builtin_bswap64(loadFrom<uint64_t>(streams + bits[i] / 8)) << bits[i] % 8 | 1;
#pragma GCC unroll 4
            for (int code = 0; code < kCodesPerLoad; code++) {
              const uint32_t entry = table[window >> (64 - kLongestCode)];
              // Volatile, or the compiler gathers the bytes into words at twice the cost.
              static_cast<volatile uint8_t*>(out)[i * kChunkBytes + at + code] = static_cast<uint8_t>(entry >> 8);
              window <<= entry % 64;
            }
            bits[i] += __builtin_ctzll(window);
          }
        }
      }
    }
  }
}

void decodePortably(const uint16_t* table, BundleWork* bundles, int count, int rounds) {
  decodeInTurns(table, bundles, count, rounds);
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,bmi2")))

AVX2 void decodeWithBmi2(const uint16_t* table, BundleWork* bundles, int count, int rounds) {
  decodeInTurns(table, bundles, count, rounds);
}

// Eight bytes of each of four streams, with the bytes of every word reversed.
AVX2 inline __m256 loadWindows(const BundleWork& bundle, int first) {
  const auto of = [&](int stream) { return loadFrom<int64_t>(bundle.streams + bundle.bits[first + stream] / 8); };
  const __m256i reversed =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12));
  return _mm256_castsi256_ps(_mm256_shuffle_epi8(_mm256_setr_epi64x(of(0), of(1), of(4), of(5)), reversed));
}

// The next four symbols of each stream of each bundle. The bundles advance together, so that their gathers overlap.
AVX2 inline void decodeWords(const uint16_t* table, BundleWork* bundles, __m256i (&words)[kBundlesTogether]) {
  const __m256i byte = _mm256_set1_epi32(255), whole = _mm256_set1_epi32(32);
  __m256i high[kBundlesTogether], low[kBundlesTogether], used[kBundlesTogether], window[kBundlesTogether];
#pragma GCC unroll 4
  for (int i = 0; i < kBundlesTogether; i++) {
    const __m256 first = loadWindows(bundles[i], 0), second = loadWindows(bundles[i], 2);
    high[i] = _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88));
    low[i] = _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xdd));
    used[i] = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bundles[i].bits)) & _mm256_set1_epi32(7);
    words[i] = _mm256_setzero_si256();
  }
#pragma GCC unroll 4
  for (int code = 0; code < kCodesPerLoad; code++) {
#pragma GCC unroll 4
    for (int i = 0; i < kBundlesTogether; i++) {
      // Two codes fit a window, and the first two with their offset use at most 31 bits.
      if (code % 2 == 0) {
        window[i] = _mm256_sllv_epi32(high[i], used[i]) | _mm256_srlv_epi32(low[i], _mm256_sub_epi32(whole, used[i]));
      }
      const __m256i index = _mm256_srli_epi32(window[i], 32 - kLongestCode);
      const __m256i entry = _mm256_i32gather_epi32(reinterpret_cast<const int*>(table), index, sizeof *table);
      window[i] = _mm256_sllv_epi32(window[i], entry & byte);
      used[i] = _mm256_add_epi32(used[i], entry & byte);
      words[i] |= _mm256_slli_epi32(_mm256_srli_epi32(entry, 8) & byte, 8 * code);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kBundlesTogether; i++) {
    auto* bits = reinterpret_cast<__m256i*>(bundles[i].bits);
    _mm256_storeu_si256(bits, _mm256_add_epi32(_mm256_loadu_si256(bits) & _mm256_set1_epi32(~7), used[i]));
  }
}

// Transposes four words of each of eight streams into the streams' chunks.
AVX2 inline void storeRound(__m256i a, __m256i b, __m256i c, __m256i d, uint8_t* out) {
  const __m256i early[2] = {_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)};
  const __m256i late[2] = {_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d)};
  auto* chunks = reinterpret_cast<__m256i*>(out);
  for (int i = 0; i < 2; i++) {
    const __m256i even = _mm256_unpacklo_epi64(early[i], late[i]), odd = _mm256_unpackhi_epi64(early[i], late[i]);
    _mm256_storeu_si256(chunks + i, _mm256_permute2x128_si256(even, odd, 0x20));
    _mm256_storeu_si256(chunks + i + 2, _mm256_permute2x128_si256(even, odd, 0x31));
  }
}

AVX2 void decodeWithGathers(const uint16_t* table, BundleWork* bundles, int count, int rounds) {
  if (count < kBundlesTogether) return decodeWithBmi2(table, bundles, count, rounds);
  for (int round = 0; round < rounds; round++) {
    __m256i words[kChunkBytes / kCodesPerLoad][kBundlesTogether];
    for (auto& word : words) decodeWords(table, bundles, word);
    for (int i = 0; i < kBundlesTogether; i++) {
      storeRound(words[0][i], words[1][i], words[2][i], words[3][i], bundles[i].out + round * kRoundBytes);
    }
  }
}
#endif

}  // namespace

std::vector<BundleDecoder> bundleDecoders() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
    return {{"avx2", decodeWithGathers}, {"bmi2", decodeWithBmi2}, {"portable", decodePortably}};
  }
#endif
  return {{"portable", decodePortably}};
}

}  // namespace deltafin::packing
