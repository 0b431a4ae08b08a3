// The router's top-k choice of experts, and the argmax that drafters use, with one SIMD group for each row.

enum : uint32_t { kTakenRank = 0, kNanRank = 0xffffffffu };

// An integer that sorts as the float does. NaN comes first, so that it reaches the shares and fails the request.
inline uint rankOf(float value) {
  if (isnan(value)) return uint(kNanRank);
  const uint bits = as_type<uint>(value);
  return (bits & 0x80000000u) != 0 ? ~bits : bits | 0x80000000u;
}

// `ranks` has a word for each expert. Only lane (expert mod 32) touches it, so there are no barriers.
kernel void routeRows(constant RouteArguments& args [[buffer(0)]], device uint* ids [[buffer(1)]],
                      device float* shares [[buffer(2)]], const device float* logits [[buffer(3)]],
                      const device float* scoreBias [[buffer(4)]], threadgroup uint* ranks [[threadgroup(0)]], PLACE) {
  ids += offsetOf(args.ids, GROUP_Z, 0);
  shares += offsetOf(args.shares, GROUP_Z, 0);
  logits += offsetOf(args.logits, GROUP_Z, 0);
  for (uint expert = lane; expert < args.experts; expert += kSimdWidth) {
    ranks[expert] = rankOf(sigmoid(logits[expert]) + scoreBias[expert]);
  }

  float total = 0.0f;
  for (uint choice = 0; choice < args.choices; ++choice) {
    uint bestRank = kTakenRank;
    uint bestExpert = args.experts;
    for (uint expert = lane; expert < args.experts; expert += kSimdWidth) {
      if (ranks[expert] <= bestRank) continue;
      bestRank = ranks[expert];
      bestExpert = expert;
    }
    const uint topRank = simd_max(bestRank);
    const uint chosen = simd_min(bestRank == topRank ? bestExpert : args.experts);
    if (chosen % kSimdWidth == lane) ranks[chosen] = kTakenRank;
    const float score = sigmoid(logits[chosen]);
    total += score;
    if (choice % kSimdWidth == lane) {
      ids[choice] = chosen;
      shares[choice] = score;
    }
  }
  for (uint choice = lane; choice < args.choices; choice += kSimdWidth) {
    shares[choice] = shares[choice] / (total + 1e-20f) * args.scaling;
  }
}

kernel void argmaxRows(constant ArgmaxArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                       const device float* x [[buffer(2)]], PLACE) {
  out += offsetOf(args.out, GROUP_Z, 0);
  x += offsetOf(args.x, GROUP_Z, 0);
  float peak = -INFINITY;
  uint best = 0;
  for (uint col = lane; col < args.cols; col += kSimdWidth) {
    const float value = x[col];
    if (value > peak) {
      peak = value;
      best = col;
    }
  }
  const uint rank = rankOf(peak == 0.0f ? 0.0f : peak);  // Both zeros rank alike.
  const uint topRank = simd_max(rank);
  const uint chosen = simd_min(rank == topRank ? best : args.cols);
  if (args.outCols > 2) {
    // Kahan's summation, or the lane with the peak would lose its thousands of small terms.
    const float largest = x[chosen];
    float sum = 0.0f, lost = 0.0f;
    for (uint col = lane; col < args.cols; col += kSimdWidth) {
      const float term = precise::exp(x[col] - largest) - lost, next = sum + term;
      lost = (next - sum) - term;
      sum = next;
    }
    const float total = simd_sum(sum);
    if (lane == 0) out[2] = total;
  }
  if (lane != 0) return;
  out[1] = x[chosen];
  out[0] = float(chosen);
}
