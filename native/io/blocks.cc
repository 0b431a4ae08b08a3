#include "io/blocks.h"

#include <algorithm>
#include <cstring>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace deltafin::io {
namespace {

// The CRC instruction takes three cycles but can start in every one, so three stretches are summed side by side.
constexpr size_t kStretchBytes = 4096;
constexpr size_t kGroupBytes = 3 * kStretchBytes;
constexpr size_t kLineBytes = 64;
// A drive's bytes are in no cache, and the hardware's own prefetching stops at every 4 KiB.
constexpr size_t kFarAhead = 2 * kGroupBytes, kNearAhead = 4 * kLineBytes;

struct Tables {
  uint32_t afterZeros[8][256];    // A byte's remainder once 0 to 7 zero bytes have followed it.
  uint32_t afterStretch[4][256];  // Each byte of a remainder, once a stretch of zeros has followed it.

  Tables() {
    for (uint32_t value = 0; value < 256; value++) {
      uint32_t crc = value;
      for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78u : 0);
      afterZeros[0][value] = crc;
    }
    for (int zeros = 1; zeros < 8; zeros++) {
      for (int value = 0; value < 256; value++) afterZeros[zeros][value] = addByte(afterZeros[zeros - 1][value], 0);
    }
    for (int bit = 0; bit < 32; bit++) {
      uint32_t crc = 1u << bit;
      for (size_t done = 0; done < kStretchBytes; done += 8) crc = addWord(crc, 0);
      uint32_t* table = afterStretch[bit / 8];
      const int mask = 1 << (bit % 8);
      table[0] = 0;
      for (int lower = 0; lower < mask; lower++) table[mask | lower] = table[lower] ^ crc;
    }
  }

  uint32_t addByte(uint32_t crc, uint8_t byte) const { return (crc >> 8) ^ afterZeros[0][(crc ^ byte) & 255]; }

  uint32_t addWord(uint32_t crc, uint64_t word) const {
    word ^= crc;
    uint32_t sum = 0;
    for (int byte = 0; byte < 8; byte++) sum ^= afterZeros[7 - byte][(word >> (8 * byte)) & 255];
    return sum;
  }

  uint32_t skipStretch(uint32_t crc) const {
    uint32_t sum = 0;
    for (int byte = 0; byte < 4; byte++) sum ^= afterStretch[byte][(crc >> (8 * byte)) & 255];
    return sum;
  }
};

const Tables tables;

uint64_t wordAt(const uint8_t* data) {
  uint64_t word;
  std::memcpy(&word, data, sizeof word);
  return word;
}

// Locality 2 is the second-level cache, and 3 the first. Reaching past the end is harmless, and helps the next block.
template <int locality>
void prefetch(const uint8_t* data, size_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + ahead), 0, locality);
}

uint64_t portableStep(uint64_t crc, uint64_t word) { return tables.addWord(static_cast<uint32_t>(crc), word); }

// Assembly, because compilers disagree on how to enable these instructions for one function.
uint64_t hardwareStep(uint64_t crc, uint64_t word) {
#if defined(__x86_64__)
  __asm__("crc32q %1, %0" : "+r"(crc) : "r"(word));
#elif defined(__aarch64__)
  __asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
#else
  crc = portableStep(crc, word);
#endif
  return crc;
}

bool hasHardwareStep() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("sse4.2");
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
  return true;
#endif
}

template <uint64_t step(uint64_t, uint64_t)>
uint32_t checksum(const uint8_t* data, size_t bytes) {
  uint32_t crc = ~0u;
  for (size_t at = 0; at < std::min(bytes, kFarAhead); at += kLineBytes) prefetch<2>(data, at);
  for (; bytes >= kGroupBytes; data += kGroupBytes, bytes -= kGroupBytes) {
    uint64_t first = crc, second = 0, third = 0;
    for (size_t line = 0; line < kStretchBytes; line += kLineBytes) {
      for (size_t stretch = 0; stretch < 3; stretch++) {
        prefetch<2>(data, kFarAhead + 3 * line + stretch * kLineBytes);
        prefetch<3>(data, kNearAhead + line + stretch * kStretchBytes);
      }
      for (size_t word = 0; word < kLineBytes; word += 8) {
        first = step(first, wordAt(data + line + word));
        second = step(second, wordAt(data + kStretchBytes + line + word));
        third = step(third, wordAt(data + 2 * kStretchBytes + line + word));
      }
    }
    crc = tables.skipStretch(static_cast<uint32_t>(first)) ^ static_cast<uint32_t>(second);
    crc = tables.skipStretch(crc) ^ static_cast<uint32_t>(third);
  }
  for (; bytes >= 8; data += 8, bytes -= 8) crc = static_cast<uint32_t>(step(crc, wordAt(data)));
  for (; bytes > 0; data++, bytes--) crc = tables.addByte(crc, *data);
  return ~crc;
}

}  // namespace

uint32_t crc32cPortable(const uint8_t* data, size_t bytes) { return checksum<portableStep>(data, bytes); }

uint32_t crc32c(const uint8_t* data, size_t bytes) {
  static const bool hardware = hasHardwareStep();
  return hardware ? checksum<hardwareStep>(data, bytes) : crc32cPortable(data, bytes);
}

int encodeScale4(const uint8_t* block, size_t bytes, uint8_t* nibbles) {
  uint8_t least = 255, most = 0;
  for (size_t at = 0; at < bytes; at++) {
    least = std::min(least, block[at]);
    most = std::max(most, block[at]);
  }
  if (most - least > 15) return -1;
  for (size_t at = 0; at < bytes / 2; at++) {
    nibbles[at] = static_cast<uint8_t>((block[2 * at] - least) | (block[2 * at + 1] - least) << 4);
  }
  return least;
}

void decodeScale4(uint8_t* block, size_t bytes, uint8_t base) {
  // From the end, through a copy: no nibble is overwritten before it is read, and the loop can be vectorised.
  uint8_t pairs[1024];
  for (size_t end = bytes / 2; end > 0;) {
    const size_t count = std::min(end, sizeof pairs);
    end -= count;
    std::memcpy(pairs, block + end, count);
    uint8_t* out = block + 2 * end;
    for (size_t at = 0; at < count; at++) {
      out[2 * at] = static_cast<uint8_t>(base + (pairs[at] & 15));
      out[2 * at + 1] = static_cast<uint8_t>(base + (pairs[at] >> 4));
    }
  }
}

}  // namespace deltafin::io
