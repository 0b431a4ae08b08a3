// Kernels with one thread for each output. The grid is (columns, heads, rows).

kernel void copyBytes(constant CopyBytesArguments& args [[buffer(0)]], device uchar* target [[buffer(1)]],
                      const device uchar* source [[buffer(2)]], PLACE) {
  const ulong first = (ulong(GROUP_X) * THREAD_COUNT + THREAD_INDEX) * kBytesPerCopyThread;
  const ulong end = first + kBytesPerCopyThread;
  if (end <= args.bytes && args.targetSkew == 0 && args.sourceSkew == 0) {
    *(device packed_uint4*)(target + first) = *(const device packed_uint4*)(source + first);
    return;
  }
  for (ulong i = first; i < end && i < args.bytes; ++i) target[args.targetSkew + i] = source[args.sourceSkew + i];
}

kernel void fillTensor(constant FillArguments& args [[buffer(0)]], device float* out [[buffer(1)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col < args.cols) out[offsetOf(args.out, GROUP_Z, GROUP_Y) + col] = args.value;
}

// Moves words rather than floats, since ids are copied too.
kernel void copyTensor(constant CopyArguments& args [[buffer(0)]], device uint* out [[buffer(1)]],
                       const device uint* x [[buffer(2)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col < args.cols) out[offsetOf(args.out, GROUP_Z, GROUP_Y) + col] = x[offsetOf(args.x, GROUP_Z, GROUP_Y) + col];
}

inline float softCap(float x, float cap) { return cap * precise::tanh(x / cap); }

// The normal distribution's share below x. Metal has no erf, so this is formula 7.1.26 of Abramowitz and Stegun, whose
// error is at most 1.5e-7.
inline float normalShare(float x) {
  const float t = 1.0f / (1.0f + 0.231641888f * (x < 0.0f ? -x : x));
  const float series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const float tail = 0.5f * series * precise::exp(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

inline float applyElementwise(constant ElementwiseArguments& args, float a, float b) {
  switch (args.kind) {
    case kAdd:
      return a + b;
    case kMultiply:
      return a * b;
    case kSigmoidGate:
      return sigmoid(a) * b;
    case kSiluGate:
      return a * sigmoid(a) * b;
    case kGeluTanh:
      return a * sigmoid(1.59576912f * (a + 0.044715f * (a * a * a)));  // (1 + tanh(y)) / 2 is the sigmoid of 2y.
    case kGeluErf:
      return a * normalShare(a);
    default:
      return softCap(a, args.gateCap) * sigmoid(a) * softCap(b, args.upCap);
  }
}

kernel void elementwise(constant ElementwiseArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                        const device float* a [[buffer(2)]], const device float* b [[buffer(3)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col >= args.cols) return;
  const float left = a[offsetOf(args.a, GROUP_Z, GROUP_Y) + col];
  const float right = b[offsetOf(args.b, GROUP_Z, GROUP_Y) + col];
  out[offsetOf(args.out, GROUP_Z, GROUP_Y) + col] = applyElementwise(args, left, right);
}

kernel void rotatePairs(constant RotateArguments& args [[buffer(0)]], device float* x [[buffer(1)]],
                        const device float* turns [[buffer(2)]], PLACE) {
  const uint pair = THREAD_IN_GRID;
  if (pair >= args.pairs) return;
  device float* first = x + offsetOf(args.x, GROUP_Z, GROUP_Y) + (args.adjacent != 0 ? 2 * pair : pair);
  device float* second = first + (args.adjacent != 0 ? 1u : args.pairs);
  const float cosine = turns[offsetOf(args.turns, GROUP_Z, 0) + pair];
  const float sine = turns[offsetOf(args.turns, GROUP_Z, 1) + pair];
  const float a = *first;
  const float b = *second;
  *first = a * cosine - b * sine;
  *second = a * sine + b * cosine;
}

kernel void combineOutputs(constant CombineArguments& args [[buffer(0)]], device float* out [[buffer(1)]],
                           const device float* outputs [[buffer(2)]], const device float* shares [[buffer(3)]], PLACE) {
  const uint col = THREAD_IN_GRID;
  if (col >= args.cols) return;
  const device float* rowShares = shares + offsetOf(args.shares, GROUP_Z, 0);
  float sum = 0.0f;
  for (uint choice = 0; choice < args.choices; ++choice) {
    sum = fma(rowShares[choice], outputs[offsetOf(args.outputs, GROUP_Z, choice) + col], sum);
  }
  out[offsetOf(args.out, GROUP_Z, 0) + col] = sum;
}
