// The norms and the depth mix, with one threadgroup for each vector. The threadgroup's size depends on the
// columns alone, so a row's sums are the same however many rows there are.

inline float rootMeanSquare(constant NormArguments& args, float squares) {
  return precise::sqrt(squares / float(args.cols) + args.epsilon);
}

// `partials` has one float for each SIMD group.
kernel void rmsNorm(constant NormArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                    const device float* x [[buffer(2)]], const device float* weight [[buffer(3)]],
                    threadgroup float* partials [[threadgroup(0)]], PLACE) {
  x += offsetOf(args.x, GROUP_Z, GROUP_Y);
  out += offsetOf(args.out, GROUP_Z, GROUP_Y);
  float squares = 0.0f;
  for (uint col = THREAD_INDEX; col < args.cols; col += THREAD_COUNT) squares = fma(x[col], x[col], squares);
  squares = simd_sum(squares);
  if (lane == 0) partials[simdIndex] = squares;
  threadgroup_barrier(mem_flags::mem_threadgroup);

  float total = 0.0f;
  for (uint i = 0; i < simdCount; ++i) total += partials[i];
  const float root = rootMeanSquare(args, total);
  for (uint col = THREAD_INDEX; col < args.cols; col += THREAD_COUNT) out[col] = weight[col] * (x[col] / root);
}

// `scores` has two floats for each source: all the scores, then all the softmax weights.
kernel void depthMix(constant NormArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                     const device float* sources [[buffer(2)]], const device float* query [[buffer(3)]],
                     threadgroup float* scores [[threadgroup(0)]], PLACE) {
  for (uint head = simdIndex; head < args.heads; head += simdCount) {
    const device float* source = sources + offsetOf(args.x, GROUP_Z, head);
    float squares = 0.0f;
    float product = 0.0f;
    for (uint col = lane; col < args.cols; col += kSimdWidth) {
      squares = fma(source[col], source[col], squares);
      product = fma(source[col], query[col], product);
    }
    squares = simd_sum(squares);
    product = simd_sum(product);
    if (lane == 0) scores[head] = product / rootMeanSquare(args, squares);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  threadgroup float* weights = scores + args.heads;
  float best = scores[0];
  for (uint head = 1; head < args.heads; ++head) best = fmax(best, scores[head]);
  for (uint head = THREAD_INDEX; head < args.heads; head += THREAD_COUNT) {
    weights[head] = precise::exp(scores[head] - best);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  float total = 0.0f;
  for (uint head = 0; head < args.heads; ++head) total += weights[head];
  for (uint col = THREAD_INDEX; col < args.cols; col += THREAD_COUNT) {
    float sum = 0.0f;
    for (uint head = 0; head < args.heads; ++head) {
      sum = fma(weights[head], sources[offsetOf(args.x, GROUP_Z, head) + col], sum);
    }
    out[offsetOf(args.out, GROUP_Z, 0) + col] = sum / total;
  }
}

// One SIMD group for each vector, since only short ones are normalised this way.
kernel void layerNorm(constant NormArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                      const device float* x [[buffer(2)]], const device float* weight [[buffer(3)]],
                      const device float* shift [[buffer(4)]], PLACE) {
  x += offsetOf(args.x, GROUP_Z, GROUP_Y);
  out += offsetOf(args.out, GROUP_Z, GROUP_Y);
  float sum = 0.0f;
  for (uint col = lane; col < args.cols; col += kSimdWidth) sum += x[col];
  const float mean = simd_sum(sum) / float(args.cols);
  float squares = 0.0f;
  for (uint col = lane; col < args.cols; col += kSimdWidth) {
    const float centred = x[col] - mean;
    squares = fma(centred, centred, squares);
  }
  const float root = rootMeanSquare(args, simd_sum(squares));
  for (uint col = lane; col < args.cols; col += kSimdWidth)
    out[col] = weight[col] * ((x[col] - mean) / root) + shift[col];
}
