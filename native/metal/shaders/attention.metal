// Attention in two steps. Keys are cut into segments at fixed positions, and segments into blocks of four, so a row's
// sums depend only on how many keys it sees. Each segment gets a softmax of its own; the second step joins them in
// order. In the first step a SIMD group serves one query, which is one head of one row, and the grid is
// (queries that share a head of keys, segments, heads of keys).

inline uint visibleKeys(constant AttendArguments& args, uint row) { return args.firstVisible + row * args.causal; }

inline uint segmentEnd(constant AttendArguments& args, uint row, uint segment) {
  return min((segment + 1) * uint(kKeysPerSegment), visibleKeys(args, row));
}

inline ulong segmentOffset(constant AttendArguments& args, uint row, uint head, uint segment) {
  return ((ulong(row) * args.heads + head) * args.segments + segment) * (args.valueCols + kSegmentTrailer);
}

struct DeviceRows {
  const device float* first;
  ulong stride;
  uint cols;
};

// A chunk is 128 columns, of which a lane holds four. Columns past the end read as zero.
inline float4 chunkAt(DeviceRows rows, uint row, uint chunk, uint lane) {
  const uint col = chunk * kChunkCols + 4 * lane;
  return col < rows.cols ? loadFour(rows.first + row * rows.stride + col) : float4(0.0f);
}

// One query, and its online softmax over the keys of a segment so far.
struct Query {
  uint row, head;
  float4 chunks[kKeyChunks];
  float4 sums[kValueChunks];
  float best, total;
};

inline Query loadQuery(constant AttendArguments& args, const device float* q, uint index, uint keyHead, uint lane) {
  Query query;
  query.row = index / args.headsPerGroup;
  query.head = keyHead * args.headsPerGroup + index % args.headsPerGroup;
  const DeviceRows line = DeviceRows{q + offsetOf(args.q, query.row, query.head), 0, args.keyCols};
  UNROLLED for (uint c = 0; c < kKeyChunks; ++c) query.chunks[c] = chunkAt(line, 0, c, lane);
  UNROLLED for (uint c = 0; c < kValueChunks; ++c) query.sums[c] = float4(0.0f);
  query.best = -INFINITY;
  query.total = 0.0f;
  return query;
}

// Adds the keys from `first`, which starts a block, up to `end`.
template <typename Rows>
inline void attendKeys(thread Query& query, Rows keys, Rows values, uint first, uint end, float scale, uint lane) {
  for (uint block = first; block < end; block += kKeysPerBlock) {
    float4 scores = float4(0.0f);
    UNROLLED for (uint i = 0; i < kKeysPerBlock; ++i) {
      if (block + i >= end) continue;
      UNROLLED for (uint c = 0; c < kKeyChunks; ++c) {
        scores[i] = addProducts(scores[i], query.chunks[c], chunkAt(keys, block + i, c, lane));
      }
    }
    scores = simd_sum(scores) * scale;

    const float earlierBest = query.best;
    UNROLLED for (uint i = 0; i < kKeysPerBlock; ++i) {
      if (block + i < end) query.best = fmax(query.best, scores[i]);
    }
    const float shrink = precise::exp(earlierBest - query.best);
    query.total *= shrink;
    UNROLLED for (uint c = 0; c < kValueChunks; ++c) query.sums[c] = query.sums[c] * shrink;

    UNROLLED for (uint i = 0; i < kKeysPerBlock; ++i) {
      if (block + i >= end) continue;
      const float weight = precise::exp(scores[i] - query.best);
      query.total += weight;
      UNROLLED for (uint c = 0; c < kValueChunks; ++c) {
        query.sums[c] = fma(float4(weight), chunkAt(values, block + i, c, lane), query.sums[c]);
      }
    }
  }
}

inline void storeSegment(constant AttendArguments& args, device float* segments, thread const Query& query,
                         uint segment, uint lane) {
  segments += segmentOffset(args, query.row, query.head, segment);
  UNROLLED for (uint c = 0; c < kValueChunks; ++c) {
    const uint col = c * kChunkCols + 4 * lane;
    if (col < args.valueCols) storeFour(segments + col, query.sums[c]);
  }
  if (lane == 0) storeFour(segments + args.valueCols, float4(query.best, query.total, 0.0f, 0.0f));
}

// The plain first step: each SIMD group loads its keys and values from device memory.
kernel void attendSegments(constant AttendArguments& args [[buffer(0)]], device float* segments [[buffer(1)]],
                           const device float* q [[buffer(2)]], const device float* keys [[buffer(3)]],
                           const device float* values [[buffer(4)]], PLACE) {
  const uint index = GROUP_X * simdCount + simdIndex;
  const uint first = GROUP_Y * kKeysPerSegment;
  const uint end = segmentEnd(args, index / args.headsPerGroup, GROUP_Y);
  if (index >= args.queries || first >= end) return;
  Query query = loadQuery(args, q, index, GROUP_Z, lane);
  const DeviceRows keyRows = DeviceRows{keys + offsetOf(args.keys, 0, GROUP_Z), args.keys.row, args.keyCols};
  const DeviceRows valueRows = DeviceRows{values + offsetOf(args.values, 0, GROUP_Z), args.values.row, args.valueCols};
  attendKeys(query, keyRows, valueRows, first, end, args.scale, lane);
  storeSegment(args, segments, query, GROUP_Y, lane);
}

// One thread for each (value column, head, row).
kernel void joinSegments(constant AttendArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                         const device float* segments [[buffer(2)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col >= args.valueCols) return;
  const uint count = (visibleKeys(args, GROUP_Z) + kKeysPerSegment - 1) / kKeysPerSegment;
  float best = -INFINITY;
  for (uint i = 0; i < count; ++i)
    best = fmax(best, segments[segmentOffset(args, GROUP_Z, GROUP_Y, i) + args.valueCols]);
  float sum = 0.0f;
  float total = 0.0f;
  for (uint i = 0; i < count; ++i) {
    const device float* segment = segments + segmentOffset(args, GROUP_Z, GROUP_Y, i);
    const float weight = precise::exp(segment[args.valueCols] - best);
    sum = fma(weight, segment[col], sum);
    total = fma(weight, segment[args.valueCols + 1], total);
  }
  out[offsetOf(args.out, GROUP_Z, GROUP_Y) + col] = sum / total;
}
