// The two kinds of product that the kernels compute: a matrix of the spine, and one matrix of an expert. Each says
// where its rows of weights and inputs lie, and stores its results.

template <typename WeightRow>
struct Matmul {
  constant MatmulArguments* args;
  device float* out;
  const device float* x;
  const device uint* words;
  const device float* scales;
  uint head;
};

inline Bf16Row weightRowOf(Matmul<Bf16Row> product, uint output) {
  return Bf16Row{product.words + offsetOf(product.args->weights, output, product.head) / 2};
}

inline Int8Row weightRowOf(Matmul<Int8Row> product, uint output) {
  return Int8Row{product.words + offsetOf(product.args->weights, output, product.head) / 4};
}

inline PackedRow packedRowOf(constant MatmulArguments& args, const device uint* words, uint output, uint head) {
  return PackedRow{words + kPackedHeaderWords, PackedSizes{args.packed.groups, args.packed.patches},
                   args.firstPackedValue + offsetOf(args.weights, output, head)};
}

inline PackedRow weightRowOf(Matmul<PackedRow> product, uint output) {
  return packedRowOf(*product.args, product.words, output, product.head);
}

template <typename WeightRow>
inline InputRow inputRowOf(Matmul<WeightRow> product, uint row) {
  return InputRow{product.x + offsetOf(product.args->x, row, product.head)};
}

template <typename WeightRow>
inline void storeResult(Matmul<WeightRow> product, uint row, uint output, float value) {
  constant MatmulArguments& args = *product.args;
  device float* result = product.out + offsetOf(args.out, row, product.head) + output;
  if (args.scaled != 0) value *= product.scales[offsetOf(args.scales, output, product.head)];
  *result = args.accumulate != 0 ? *result + value : value;
}

struct ExpertProduct {
  constant Mxfp4Arguments* args;
  device float* out;
  const device float* x;
  const device uint* words;
  const device uchar* scales;
};

inline Mxfp4Row weightRowOf(ExpertProduct product, uint output) {
  const ulong firstWeight = ulong(output) * product.args->cols;
  return Mxfp4Row{product.words + firstWeight / 8, product.scales + product.args->scalesSkew + firstWeight / 32};
}

inline InputRow inputRowOf(ExpertProduct product, uint row) { return InputRow{product.x + product.args->xAt[row]}; }

inline void storeResult(ExpertProduct product, uint row, uint output, float value) {
  product.out[product.args->outAt[row] + output] = value;
}

// The first parameters of a product's kernel, and the product that they describe.
// clang-format off
#define MATMUL_BUFFERS                                                                                                \
  constant MatmulArguments& args [[buffer(0)]], device float* out [[buffer(1)]], const device float* x [[buffer(2)]], \
      const device uint* words [[buffer(3)]], const device float* scales [[buffer(4)]]
#define MATMUL(WeightRow) (Matmul<WeightRow>{&args, out, x, words, scales, GROUP_Z})

#define EXPERT_BUFFERS                                                                                               \
  constant Mxfp4Arguments& args [[buffer(0)]], device float* out [[buffer(1)]], const device float* x [[buffer(2)]], \
      const device uint* words [[buffer(3)]], const device uchar* scales [[buffer(4)]]
#define EXPERT_PRODUCT (ExpertProduct{&args, out, x, words, scales})
// clang-format on
