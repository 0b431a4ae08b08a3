// Checks the arguments of the operations on buffers, streams, lines and weights, and lists all operations.
#include "addon/operations.h"

#include <algorithm>

namespace deltafin::addon {
namespace {

Stream streamIn(const Argument& value) { return static_cast<Stream>(value.integer(0, kStreams - 1)); }

uint64_t markIn(const Call& call, const Argument& value, Stream stream) {
  return value.integer(0, static_cast<int64_t>(call.device.latestMark(stream)));
}

void freeBuffer(Call& call) { call.device.free(call.next("buffer").integer()); }

std::pair<Address, HostBytes> readHostTransfer(Call& call, const char* hostName) {
  const Argument handle = call.next("buffer"), offset = call.next("offset");
  const HostBytes host = call.next(hostName).hostBytes();
  return {call.address(handle, offset, static_cast<int64_t>(host.bytes)), host};
}

void write(Call& call) {
  const auto [target, source] = readHostTransfer(call, "source");
  if (source.bytes > 0) call.device.backend().write(target, source.data, source.bytes);
}

void read(Call& call) {
  const auto [source, target] = readHostTransfer(call, "target");
  if (target.bytes > 0) call.device.backend().read(source, target.data, target.bytes);
}

void copyBytes(Call& call) {
  const Stream stream = readStream(call);
  const Argument targetHandle = call.next("target"), targetOffset = call.next("targetOffset");
  const Argument sourceHandle = call.next("source"), sourceOffset = call.next("sourceOffset");
  const int64_t bytes = call.next("bytes").integer();
  const Address target = call.address(targetHandle, targetOffset, bytes, Call::Use::copy);
  const Address source = call.address(sourceHandle, sourceOffset, bytes, Call::Use::copy);
  const bool apart = target.offset + bytes <= source.offset || source.offset + bytes <= target.offset;
  require(target.buffer != source.buffer || apart, "the two ranges overlap");
  if (bytes > 0) call.device.backend().copyBytes(stream, target, source, bytes);
}

void waitFor(Call& call) {
  const Stream stream = readStream(call);
  if (const uint64_t mark = readMark(call, stream)) call.device.backend().waitFor(stream, mark);
}

void holdUntil(Call& call) {
  const Stream stream = readStream(call);
  const Argument mark = call.next("mark"), given = call.next("ofStream");
  const Stream usual = stream == Stream::compute ? Stream::transfer : Stream::compute;
  const Stream marked = given.isUndefined() ? usual : streamIn(given);
  if (const uint64_t point = markIn(call, mark, marked)) call.device.backend().holdUntil(stream, point, marked);
}

float readEpsilon(Call& call) {
  const float epsilon = call.next("epsilon").finite();
  require(epsilon >= 0, "epsilon must not be negative");
  return epsilon;
}

void fill(Call& call) {
  const auto out = call.output("out");
  call.device.backend().fill(out, static_cast<float>(call.next("value").number()));
}

void copy(Call& call) {
  const auto out = call.output("out");
  const auto x = call.input("x").shapedLike(out);
  out.requireApartFrom(x);
  call.device.backend().copy(out, x);
}

void copyEach(Call& call) {
  const Argument list = call.next("copies");
  std::vector<Copy> copies;
  for (uint32_t index = 0, count = list.length(); index < count; ++index) {
    const Argument entry = list.element(index);
    const auto out = call.outputIn(entry, "out").contiguous();
    const auto x = call.inputIn(entry, "x").shapedLike(out).contiguous();
    out.requireApartFrom(x);
    copies.push_back({out, x});
  }
  call.device.backend().copyEach(copies);
}

void elementwise(Call& call) {
  const auto kind = static_cast<Elementwise>(call.next("kind").integer(0, static_cast<int>(Elementwise::geluErf)));
  const auto out = call.output("out");
  const auto a = call.input("a").shapedLike(out);
  const auto b = call.input("b").shapedLike(out);
  call.device.backend().elementwise(kind, out, a, b, kind == Elementwise::situ ? readCaps(call) : SituCaps{1, 1});
}

void rmsNorm(Call& call) {
  const auto out = call.output("out");
  const auto x = call.input("x").shapedLike(out);
  const auto weight = call.input("weight").shaped(1, 1, out.cols);
  call.device.backend().rmsNorm(out, x, weight, readEpsilon(call));
}

void layerNorm(Call& call) {
  const auto out = call.output("out");
  const auto x = call.input("x").shapedLike(out);
  const auto weight = call.input("weight").shaped(1, 1, out.cols);
  const auto bias = call.input("bias").shapedLike(weight);
  call.device.backend().layerNorm(out, x, weight, bias, readEpsilon(call));
}

void matmul(Call& call) {
  const auto out = call.output("out"), x = call.input("x"), weights = call.anyTensor("weights");
  x.shaped(out.rows, out.heads, x.cols);
  weights.shaped(out.cols, out.heads, x.cols);
  out.requireApartFrom(x);
  require(x.cols % 16 == 0, "x must have a multiple of 16 columns");
  require(weights.type != ElementType::f32, "weights must be bf16 or i8");
  if (!call.device.info().sharesHostMemory) {
    x.requireRowsAligned(16);
    weights.requireRowsAligned(16);
  }
  const bool scaled = !call.skipNull();
  require(scaled == (weights.type == ElementType::i8), "scales must be a tensor for i8 weights and null for bf16");
  const auto scales = scaled ? call.input("scales").shaped(out.cols, out.heads, 1) : NamedTensor{};
  call.device.backend().matmul(out, x, weights, scaled ? &scales : nullptr, call.next("accumulate").boolean());
}

void depthMix(Call& call) {
  const auto out = call.output("out"), sources = call.input("sources");
  out.shaped(sources.rows, 1, sources.cols);
  require(sources.heads <= 128, "sources must have at most 128 heads");
  const auto query = call.input("query").shaped(1, 1, out.cols);
  call.device.backend().depthMix(out, sources, query, readEpsilon(call));
}

void rotate(Call& call) {
  const auto x = call.output("x");
  require(x.cols % 2 == 0, "x must have an even number of columns");
  const auto turns = call.input("turns").shaped(x.rows, 2, x.cols / 2);
  call.device.backend().rotate(x, turns, call.next("adjacent").boolean());
}

void argmax(Call& call) {
  constexpr int64_t kMaxExactInFloat = 1 << 24;
  const auto out = call.output("out"), x = call.input("x");
  x.shaped(x.rows, 1, std::min(x.cols, kMaxExactInFloat));
  call.device.backend().argmax(out.shaped(x.rows, 1, std::clamp<int64_t>(out.cols, 2, 3)), x);
}

std::vector<Operation> allOperations() {
  std::vector<Operation> all = {
      {"free", freeBuffer},         {"write", write},         {"read", read},           {"copyBytes", copyBytes},
      {"waitFor", waitFor},         {"holdUntil", holdUntil}, {"fill", fill},           {"copy", copy},
      {"elementwise", elementwise}, {"rmsNorm", rmsNorm},     {"matmul", matmul},       {"depthMix", depthMix},
      {"rotate", rotate},           {"argmax", argmax},       {"layerNorm", layerNorm}, {"copyEach", copyEach},
  };
  for (const std::vector<Operation>& more : {kdaOperations(), attentionOperations(), expertOperations()}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

}  // namespace

SituCaps readCaps(Call& call) { return {call.next("gateCap").positive(), call.next("upCap").positive()}; }

Stream readStream(Call& call) { return streamIn(call.next("stream")); }

uint64_t readMark(Call& call, Stream stream) { return markIn(call, call.next("mark"), stream); }

const std::vector<Operation>& operations() {
  static const std::vector<Operation> all = allOperations();
  return all;
}

}  // namespace deltafin::addon
