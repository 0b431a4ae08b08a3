// Helpers for all kernels. A kernel takes its arguments, its buffers in order, any threadgroup memory, then PLACE.
// Threadgroups are one-dimensional and hold whole SIMD groups.

// clang-format off
#define PLACE                                                                                           \
  constant GridOrigin& origin [[buffer(ORIGIN_BUFFER)]], uint3 group [[threadgroup_position_in_grid]],  \
      uint simdCount [[simdgroups_per_threadgroup]], uint simdIndex [[simdgroup_index_in_threadgroup]], \
      uint lane [[thread_index_in_simdgroup]]
// clang-format on

// The threadgroup's position in the operation's whole grid, of which a launch may cover only a part.
#define GROUP_X (origin.x + group.x)
#define GROUP_Y (origin.y + group.y)
#define GROUP_Z (origin.z + group.z)

#define THREAD_COUNT (simdCount * kSimdWidth)
#define THREAD_INDEX (simdIndex * kSimdWidth + lane)
#define THREAD_IN_GRID (GROUP_X * THREAD_COUNT + THREAD_INDEX)

// An array stays in registers only if every loop over it is unrolled.
#define UNROLLED _Pragma("clang loop unroll(full)")

inline ulong offsetOf(constant Strides& strides, uint row, uint head) {
  return ulong(row) * strides.row + ulong(head) * strides.head;
}

// A tile that overhangs an edge repeats the last row, output or query, and stores nothing for it.
inline uint within(uint index, uint count) { return index < count ? index : count - 1; }

// Packed vectors need only their element's alignment, which is all that a tensor promises.
inline float4 loadFour(const device float* source) { return float4(*(const device packed_float4*)source); }

inline void storeFour(device float* target, float4 values) { *(device packed_float4*)target = packed_float4(values); }

inline float addProducts(float sum, float4 a, float4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

inline float sigmoid(float x) { return 1.0f / (1.0f + precise::exp(-x)); }
