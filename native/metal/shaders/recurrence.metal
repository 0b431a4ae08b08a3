// KDA's two stateful steps. Both walk the rows in order with their state in registers.

enum : uint32_t { kMaxConvWidth = 8, kMaxKeysPerLane = 4 };

// One thread for each channel. The window's newest value is its last, whatever the width.
kernel void shortConv(constant ConvArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                      const device float* x [[buffer(2)]], const device float* taps [[buffer(3)]],
                      device float* history [[buffer(4)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col >= args.cols) return;
  const uint oldest = kMaxConvWidth - args.width;
  float weights[kMaxConvWidth];
  float window[kMaxConvWidth];
  UNROLLED for (uint i = 0; i < kMaxConvWidth; ++i) {
    weights[i] = i >= oldest ? taps[offsetOf(args.taps, col, 0) + (i - oldest)] : 0.0f;
    window[i] = i > oldest ? history[offsetOf(args.history, i - oldest - 1, 0) + col] : 0.0f;
  }
  for (uint row = 0; row < args.rows; ++row) {
    UNROLLED for (uint i = 1; i < kMaxConvWidth; ++i) window[i - 1] = window[i];
    window[kMaxConvWidth - 1] = x[offsetOf(args.x, row, 0) + col];
    float sum = 0.0f;
    UNROLLED for (uint i = 0; i < kMaxConvWidth; ++i) {
      if (i >= oldest) sum = fma(weights[i], window[i], sum);
    }
    out[offsetOf(args.out, row, 0) + col] = sum * sigmoid(sum);
  }
  if (args.readOnly != 0) return;
  UNROLLED for (uint i = 1; i < kMaxConvWidth; ++i) {
    if (i > oldest) history[offsetOf(args.history, i - oldest - 1, 0) + col] = window[i];
  }
}

// This lane's channels (lane, lane + 32, ...) of a head, and zeros past its size.
inline float4 loadChannels(const device float* head, uint size, uint lane) {
  float4 channels = float4(0.0f);
  UNROLLED for (uint i = 0; i < kMaxKeysPerLane; ++i) {
    if (i * kSimdWidth < size) channels[i] = head[i * kSimdWidth + lane];
  }
  return channels;
}

inline float4 toUnitLength(float4 channels) {
  return channels / precise::sqrt(simd_sum(addProducts(0.0f, channels, channels)) + 1e-6f);
}

// A SIMD group owns four value columns of one head's state, and each of its lanes up to four key rows of them.
kernel void deltaScan(constant ScanArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                      const device float* q [[buffer(2)]], const device float* k [[buffer(3)]],
                      const device float* v [[buffer(4)]], const device float* forget [[buffer(5)]],
                      const device float* beta [[buffer(6)]], const device float* forgetBias [[buffer(7)]],
                      const device float* rate [[buffer(8)]], device float* state [[buffer(9)]], PLACE) {
  const uint head = GROUP_Y;
  const uint size = args.size;
  const uint firstValue = (GROUP_X * simdCount + simdIndex) * kValuesPerScanSimd;
  const float4 headBias = loadChannels(forgetBias + offsetOf(args.bias, 0, head), size, lane);
  const float headRate = rate[offsetOf(args.rate, 0, head)];
  state += (ulong(head) * size + lane) * size + firstValue;
  float4 cells[kMaxKeysPerLane];
  UNROLLED for (uint i = 0; i < kMaxKeysPerLane; ++i) {
    cells[i] = i * kSimdWidth < size ? loadFour(state + i * kSimdWidth * size) : float4(0.0f);
  }

  for (uint row = 0; row < args.rows; ++row) {
    const float4 query = toUnitLength(loadChannels(q + offsetOf(args.q, row, head), size, lane));
    const float4 key = toUnitLength(loadChannels(k + offsetOf(args.k, row, head), size, lane));
    const float4 gate = (loadChannels(forget + offsetOf(args.forget, row, head), size, lane) + headBias) * headRate;
    const float4 value = loadFour(v + offsetOf(args.v, row, head) + firstValue);
    float4 recalled = float4(0.0f);
    UNROLLED for (uint i = 0; i < kMaxKeysPerLane; ++i) {
      if (i * kSimdWidth >= size) continue;
      cells[i] = cells[i] * precise::exp(args.lowerBound * sigmoid(gate[i]));
      recalled = fma(cells[i], float4(key[i]), recalled);
    }
    const float4 change = (value - simd_sum(recalled)) * sigmoid(beta[offsetOf(args.beta, row, head)]);
    float4 answer = float4(0.0f);
    UNROLLED for (uint i = 0; i < kMaxKeysPerLane; ++i) {
      if (i * kSimdWidth >= size) continue;
      cells[i] = fma(float4(key[i]), change, cells[i]);
      answer = fma(cells[i], float4(query[i]), answer);
    }
    answer = simd_sum(answer) / precise::sqrt(float(size));
    if (lane == 0) storeFour(out + offsetOf(args.out, row, head) + firstValue, answer);
  }

  if (args.readOnly != 0) return;
  UNROLLED for (uint i = 0; i < kMaxKeysPerLane; ++i) {
    if (i * kSimdWidth < size) storeFour(state + i * kSimdWidth * size, cells[i]);
  }
}
