// The kernels for AVX2 with FMA.
#ifdef __x86_64__
#include <immintrin.h>

#include "cpu/target.h"

BEGIN_TARGET("avx2,fma")
namespace deltafin::cpu {
namespace {

constexpr int kLanes = 8;
constexpr int kRegisters = 16;
#include "cpu/kernels/vector.h"

// Given the intrinsic, GCC moves a tile's sums between registers and spills some, which halves the speed.
INLINE Vec multiplyAdd(Vec a, Vec b, Vec c) {
  asm("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
  return c;
}

INLINE __m256i loadTwice(const uint8_t* bytes) {
  return _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
}

// AVX2 cannot rotate, but one shuffle does it for whole bytes.
INLINE Bits rotateRightByByte(Bits words) {
  const __m128i order = _mm_setr_epi8(1, 2, 3, 0, 5, 6, 7, 4, 9, 10, 11, 8, 13, 14, 15, 12);
  return Bits(_mm256_shuffle_epi8(__m256i(words), _mm256_broadcastsi128_si256(order)));
}

struct Bf16 : Bf16Format {
  using Block = Bits;
  static constexpr int column(int position) { return position % 8 * 2 + position / 8; }
  static INLINE Block load(WeightRow row, int64_t step) { return loadAs<Bits>(at(row, step)); }
  static INLINE Vec part(Block block, int index) { return widenBf16(block, index); }
};

struct Int8 : Int8Format {
  using Block = const uint8_t*;
  static INLINE Block load(WeightRow row, int64_t step) { return at(row, step); }
  static INLINE Vec part(Block block, int index) {
    return _mm256_cvtepi32_ps(
        _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(block + 8 * index))));
  }
};

// The lower half of each register takes the low nibbles, and the upper half the high ones.
struct Mxfp4 : Mxfp4Format {
  struct Block {
    Bits pairs[2];
  };
  static constexpr int column(int position) {
    const int index = position / 8, lane = position % 8;
    return 2 * (index / 2 * 8 + lane % 4 * 2 + index % 2) + lane / 4;
  }
  static INLINE Block load(WeightRow row, int64_t step) {
    const __m256i shifted = _mm256_srlv_epi32(loadTwice(at(row, step)), _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4));
    const __m256i codes = _mm256_and_si256(shifted, _mm256_set1_epi8(15));
    const auto& table = kMxfp4.bytes[row.scales[step]];
    const __m256i low = _mm256_shuffle_epi8(loadTwice(table[0]), codes);
    const __m256i high = _mm256_shuffle_epi8(loadTwice(table[1]), codes);
    return {{Bits(_mm256_unpacklo_epi8(low, high)), Bits(_mm256_unpackhi_epi8(low, high))}};
  }
  static INLINE Vec part(const Block& block, int index) { return widenBf16(block.pairs[index / 2], index % 2); }
};

#include "cpu/kernels/vector-backend.h"

}  // namespace
}  // namespace deltafin::cpu
END_TARGET

std::unique_ptr<deltafin::Backend> deltafin::cpu::createAvx2(const BackendOptions& options) {
  return std::make_unique<VectorBackend>(options);
}
#endif
