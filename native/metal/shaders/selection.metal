// Sparse attention's choice of keys, in two steps: every visible key gets a score, and each row keeps its best.

inline uint visibleKeys(constant SelectArguments& args, uint row) { return args.firstVisible + row; }

// A thread scores four keys of one row, eight heads at a time, and stores the scores' ranks. It adds columns and heads
// in order, so a score does not depend on the launch.
kernel void scoreKeys(constant SelectArguments& args [[buffer(0)]], device uint* ranks [[buffer(1)]],
                      const device float* q [[buffer(2)]], const device float* weights [[buffer(3)]],
                      const device float* keys [[buffer(4)]], PLACE) {
  const uint row = GROUP_Z;
  const uint first = kKeysPerScorer * THREAD_IN_GRID;
  const uint visible = visibleKeys(args, row);
  if (first >= visible) return;
  float4 scores = float4(0.0f);
  for (uint firstHead = 0; firstHead < args.heads; firstHead += kHeadsPerScorer) {
    float4 dots[kHeadsPerScorer];
    UNROLLED for (uint h = 0; h < kHeadsPerScorer; ++h) dots[h] = float4(0.0f);
    for (uint col = 0; col < args.cols; col += 4) {
      float4 key[kKeysPerScorer];
      UNROLLED for (uint k = 0; k < kKeysPerScorer; ++k) {
        key[k] = loadFour(keys + offsetOf(args.keys, within(first + k, visible), 0) + col);
      }
      UNROLLED for (uint h = 0; h < kHeadsPerScorer; ++h) {
        const float4 query = loadFour(q + offsetOf(args.q, row, within(firstHead + h, args.heads)) + col);
        UNROLLED for (uint k = 0; k < kKeysPerScorer; ++k) dots[h][k] = addProducts(dots[h][k], query, key[k]);
      }
    }
    UNROLLED for (uint h = 0; h < kHeadsPerScorer; ++h) {
      if (firstHead + h >= args.heads) continue;
      const float weight = weights[offsetOf(args.weights, row, firstHead + h)];
      UNROLLED for (uint k = 0; k < kKeysPerScorer; ++k) {
        scores[k] = fma(weight, dots[h][k] > 0.0f ? dots[h][k] : 0.0f, scores[k]);
      }
    }
  }
  UNROLLED for (uint k = 0; k < kKeysPerScorer; ++k) {
    const float score = scores[k] == 0.0f ? 0.0f : scores[k];  // Both zeros rank alike.
    if (first + k < visible) ranks[ulong(row) * args.ranksPerRow + first + k] = rankOf(score);
  }
}

// One threadgroup for each row. It finds the lowest rank that is kept, a bit at a time. Then each thread writes the
// kept keys of its own run of positions. `counts` has two words for each thread.
kernel void keepBestKeys(constant SelectArguments& args [[buffer(0)]], device uint* ids [[buffer(1)]],
                         const device uint* ranks [[buffer(2)]], threadgroup uint* counts [[threadgroup(0)]], PLACE) {
  const uint visible = visibleKeys(args, GROUP_Z);
  ranks += ulong(GROUP_Z) * args.ranksPerRow;
  ids += offsetOf(args.ids, GROUP_Z, 0);
  uint threshold = 0;
  for (uint bit = 0x80000000u; bit != 0; bit >>= 1) {
    uint reaching = 0;
    for (uint key = THREAD_INDEX; key < visible; key += THREAD_COUNT)
      reaching += ranks[key] >= (threshold | bit) ? 1 : 0;
    reaching = simd_sum(reaching);
    if (lane == 0) counts[simdIndex] = reaching;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    uint total = 0;
    for (uint i = 0; i < simdCount; ++i) total += counts[i];
    if (total >= args.chosen) threshold |= bit;
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  const uint run = (visible + THREAD_COUNT - 1) / THREAD_COUNT;
  const uint first = min(THREAD_INDEX * run, visible);
  const uint end = min(first + run, visible);
  uint above = 0;
  uint tied = 0;
  for (uint key = first; key < end; ++key) {
    const uint rank = ranks[key];
    above += rank > threshold ? 1 : 0;
    tied += rank == threshold ? 1 : 0;
  }
  counts[2 * THREAD_INDEX] = above;
  counts[2 * THREAD_INDEX + 1] = tied;
  threadgroup_barrier(mem_flags::mem_threadgroup);

  uint aboveBefore = 0;
  uint tiedBefore = 0;
  uint tiesKept = args.chosen;
  for (uint i = 0; i < THREAD_COUNT; ++i) {
    tiesKept -= counts[2 * i];
    aboveBefore += i < THREAD_INDEX ? counts[2 * i] : 0u;
    tiedBefore += i < THREAD_INDEX ? counts[2 * i + 1] : 0u;
  }
  // Among keys that tie at the threshold, the earliest are kept.
  uint next = aboveBefore + min(tiedBefore, tiesKept);
  for (uint key = first; key < end; ++key) {
    const uint rank = ranks[key];
    if (rank > threshold || (rank == threshold && tiedBefore++ < tiesKept)) ids[next++] = key;
  }
}

// Copies the rows that `ids` names together, with one thread for each value. An id past the end takes the last row.
kernel void gatherRows(constant GatherArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                       const device float* x [[buffer(2)]], const device uint* ids [[buffer(3)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col >= args.cols) return;
  out[offsetOf(args.out, GROUP_Z, 0) + col] = x[offsetOf(args.x, within(ids[GROUP_Z], args.rows), 0) + col];
}
