// Reads eight consecutive columns of a row as floats, from activations and from each format of weights.

struct Eight {
  float4 low, high;
};

struct InputRow {
  const device float* values;
};

inline Eight eightAt(InputRow row, uint col) {
  return Eight{loadFour(row.values + col), loadFour(row.values + col + 4)};
}

inline uint4 loadFourWords(const device uint* words) { return uint4(*(const device packed_uint4*)words); }

inline float4 widenBf16(uint first, uint second) {
  return as_type<float4>(uint4(first << 16, first & 0xffff0000u, second << 16, second & 0xffff0000u));
}

inline Eight widenPairs(uint4 pairs) { return Eight{widenBf16(pairs.x, pairs.y), widenBf16(pairs.z, pairs.w)}; }

struct Bf16Row {
  const device uint* words;
};

inline Eight eightAt(Bf16Row row, uint col) { return widenPairs(loadFourWords(row.words + col / 2)); }

struct Int8Row {
  const device uint* words;
};

inline Eight eightAt(Int8Row row, uint col) {
  const uint2 words = uint2(*(const device packed_uint2*)(row.words + col / 4));
  return Eight{float4(as_type<char4>(words.x)), float4(as_type<char4>(words.y))};
}

struct Mxfp4Row {
  const device uint* words;
  const device uchar* scales;
};

// Nibbles 0 and 4 of a word. Placed at the boundary of a half's exponent and fraction, each reads as its value / 2^14.
inline float2 widenNibbles(uint word) {
  return float2(as_type<half2>(((word << 9) & 0x0e000e00u) | ((word << 12) & 0x80008000u))) * 16384.0f;
}

inline Eight eightAt(Mxfp4Row row, uint col) {
  const uint word = row.words[col / 8];
  const float scale = as_type<float>(uint(row.scales[col / 32]) << 23);
  const float2 a = widenNibbles(word);
  const float2 b = widenNibbles(word >> 4);
  const float2 c = widenNibbles(word >> 8);
  const float2 d = widenNibbles(word >> 12);
  return Eight{float4(a.x, b.x, c.x, d.x) * scale, float4(a.y, b.y, c.y, d.y) * scale};
}

// A row of losslessly packed BF16, in the format of docs/packing.md. `groups` points past the header.
struct PackedRow {
  const device uint* groups;
  PackedSizes sizes;
  ulong firstValue;
};

// Two BF16 values of a group's `line`, before patches, from their words in the group's three planes.
inline uint unpackPair(uint mantissas, uint firstCodes, uint lastCodes, uint line, uint base) {
  const uint kept = line % 2 == 0 ? mantissas : (mantissas >> 8) | (mantissas << 24);
  const uint codes = line < 5   ? firstCodes >> (3 * line)
                     : line < 7 ? lastCodes >> (3 * (line - 5))
                                : ((lastCodes >> 6) & 0x00030003u) | ((firstCodes >> 13) & 0x00040004u);
  return (kept & 0x807f807fu) | (((codes & 0x00070007u) + base * 0x00010001u) << 7);
}

// Eight values as four pairs of BF16. Damaged bytes give wrong values, but no load leaves the packed matrix.
inline uint4 pairsAt(PackedRow row, uint col) {
  const ulong group = (row.firstValue + col) / kPackedGroupValues;
  const uint eighth = uint((row.firstValue + col) % kPackedGroupValues) / 8;
  const uint line = eighth / 4;
  const uint firstPair = 4 * (eighth % 4);
  const device uint* planes = row.groups + group * kPackedGroupWords;
  const device uint* index = row.groups + ulong(row.sizes.groups) * kPackedGroupWords;
  const uint entry = index[group];
  const uint base = (entry >> kPatchIndexBits) + kLeastBaseExponent;

  const uint4 mantissas = loadFourWords(planes + 16 * (line / 2) + firstPair);
  const uint4 firstCodes = loadFourWords(planes + kFirstCodesWord + firstPair);
  const uint4 lastCodes = loadFourWords(planes + kLastCodesWord + firstPair % 8);
  uint4 pairs = uint4(0u);
  UNROLLED for (uint i = 0; i < 4; ++i) {
    pairs[i] = unpackPair(mantissas[i], firstCodes[i], lastCodes[i] >> (8 * (firstPair / 8)), line, base);
  }

  const device ushort* patches = (const device ushort*)(index + row.sizes.groups + 1);
  const uint indexMask = (1u << kPatchIndexBits) - 1;
  const uint first = entry & indexMask;
  const uint end = min(min(index[group + 1] & indexMask, row.sizes.patches), first + uint(kPackedGroupValues));
  for (uint at = first; at < end; ++at) {
    const uint change = patches[at];
    const uint position = change & 0xffu;
    const uint flipped = (change >> 8) << (7 + 16 * (position % 2));
    UNROLLED for (uint i = 0; i < 4; ++i) pairs[i] = pairs[i] ^ (position / 2 == 4 * eighth + i ? flipped : 0u);
  }
  return pairs;
}

inline Eight eightAt(PackedRow row, uint col) { return widenPairs(pairsAt(row, col)); }
