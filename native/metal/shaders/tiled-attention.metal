// The tuned first step of attention. A threadgroup's queries share one head of keys, so it stages a tile of keys and
// values in threadgroup memory once for all of them. MLA's values are the first columns of its latent keys, and are not
// staged twice. The arithmetic is `attendKeys`, as in the plain kernel, so the results are the same to the bit.
#ifndef PLAIN_KERNELS_ONLY

// The stride counts float4s.
struct StagedRows {
  const threadgroup float4* first;
  uint stride, cols;
};

inline float4 chunkAt(StagedRows rows, uint row, uint chunk, uint lane) {
  const uint four = chunk * kSimdWidth + lane;
  float4 values = float4(0.0f);
  if (4 * four < rows.cols) values = rows.first[row * rows.stride + four];
  return values;
}

inline void stageRow(threadgroup float4* target, const device float* source, uint cols, uint lane) {
  for (uint four = lane; 4 * four < cols; four += kSimdWidth) target[four] = loadFour(source + 4 * four);
}

kernel void attendTiled(constant AttendArguments& args [[buffer(0)]], device float* segments [[buffer(1)]],
                        const device float* q [[buffer(2)]], const device float* keys [[buffer(3)]],
                        const device float* values [[buffer(4)]], threadgroup float4* staged [[threadgroup(0)]],
                        PLACE) {
  const uint index = GROUP_X * simdCount + simdIndex;
  const uint lastIndex = within((GROUP_X + 1) * simdCount - 1, args.queries);
  const uint first = GROUP_Y * kKeysPerSegment;
  // The last query sees the most keys. Every SIMD group stages that far, even one with no query of its own.
  const uint stagedEnd = segmentEnd(args, lastIndex / args.headsPerGroup, GROUP_Y);
  if (first >= stagedEnd) return;
  Query query = loadQuery(args, q, within(index, args.queries), GROUP_Z, lane);
  const uint end = index < args.queries ? segmentEnd(args, query.row, GROUP_Y) : first;

  const uint valuesAt = args.valuesInKeys != 0 ? 0u : args.keyCols / 4;
  const uint stride = (args.valuesInKeys != 0 ? args.keyCols : args.keyCols + args.valueCols) / 4;
  const StagedRows keyRows = StagedRows{staged, stride, args.keyCols};
  const StagedRows valueRows = StagedRows{staged + valuesAt, stride, args.valueCols};
  for (uint tile = first; tile < stagedEnd; tile += args.keysPerTile) {
    if (tile > first) threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint key = tile + simdIndex; key < min(tile + args.keysPerTile, stagedEnd); key += simdCount) {
      threadgroup float4* target = staged + (key - tile) * stride;
      stageRow(target, keys + offsetOf(args.keys, key, GROUP_Z), args.keyCols, lane);
      if (args.valuesInKeys == 0) {
        stageRow(target + valuesAt, values + offsetOf(args.values, key, GROUP_Z), args.valueCols, lane);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (tile < end) attendKeys(query, keyRows, valueRows, 0, min(args.keysPerTile, end - tile), args.scale, lane);
  }
  if (first < end) storeSegment(args, segments, query, GROUP_Y, lane);
}

#endif
