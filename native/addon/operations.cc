// What each operation demands of its arguments.
#include "addon/operations.h"

#include <algorithm>

#include "packing/block-format.h"

namespace deltafin::addon {
namespace {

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
  const Stream other = stream == Stream::compute ? Stream::transfer : Stream::compute;
  if (const uint64_t mark = readMark(call, other)) call.device.backend().holdUntil(stream, mark);
}

float readEpsilon(Call& call) {
  const float epsilon = call.next("epsilon").finite();
  require(epsilon >= 0, "epsilon must not be negative");
  return epsilon;
}

SituCaps readCaps(Call& call) { return {call.next("gateCap").positive(), call.next("upCap").positive()}; }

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

void requireContiguous(const NamedTensor& state) {
  const bool headsAbut = state.heads == 1 || state.headStride == state.cols;
  if (!headsAbut || (state.rows > 1 && state.rowStride != state.heads * state.cols)) state.fail("must be contiguous");
}

// The runs lie within `allRows`, and each has a state of this shape.
std::vector<StateRun> readRuns(Call& call, int64_t allRows, int64_t rows, int64_t heads, int64_t cols) {
  const Argument list = call.next("runs");
  std::vector<StateRun> runs;
  std::vector<std::pair<uintptr_t, size_t>> places;
  for (uint32_t index = 0, count = list.length(); index < count; ++index) {
    const Argument entry = list.element(index);
    const int64_t row = entry.field("row").integer(runs.empty() ? 0 : runs.back().row + runs.back().rows, allRows - 1);
    const int64_t runRows = entry.field("rows").integer(1, allRows - row);
    const NamedTensor state = call.outputIn(entry, "state").shaped(rows, heads, cols);
    requireContiguous(state);
    runs.push_back({row, runRows, state});
    places.emplace_back(reinterpret_cast<uintptr_t>(state.buffer), state.offset);
  }
  std::sort(places.begin(), places.end());
  const auto overlap = [&](const auto& a, const auto& b) {
    return a.first == b.first && b.second - a.second < rows * heads * cols * sizeof(float);
  };
  require(std::adjacent_find(places.begin(), places.end(), overlap) == places.end(), "two runs share a state");
  return runs;
}

std::array<NamedTensor, 3> readConvolution(Call& call) {
  const auto out = call.output("out"), x = call.input("x"), taps = call.input("taps");
  out.shaped(x.rows, 1, x.cols).requireApartFrom(x.shapedLike(out));
  taps.shaped(out.cols, 1, taps.cols);
  require(taps.cols >= 2 && taps.cols <= 8, "taps must have 2 to 8 columns");
  return {out, x, taps};
}

void shortConv(Call& call) {
  const auto [out, x, taps] = readConvolution(call);
  call.device.backend().shortConv(out, x, taps, call.output("history").shaped(taps.cols - 1, 1, out.cols));
}

void shortConvRuns(Call& call) {
  const auto [out, x, taps] = readConvolution(call);
  call.device.backend().shortConvRuns(out, x, taps, readRuns(call, out.rows, taps.cols - 1, 1, out.cols));
}

// All but the state and the bound.
DeltaScan readScan(Call& call) {
  DeltaScan scan;
  const Tensor& out = scan.out = call.output("out");
  const int64_t size = out.cols;
  require(size == 32 || size == 64 || size == 128, "the head size must be 32, 64 or 128");
  scan.q = call.input("q").shapedLike(out);
  scan.k = call.input("k").shapedLike(out);
  scan.v = call.input("v").shapedLike(out);
  scan.forget = call.input("forget").shapedLike(out);
  scan.beta = call.input("beta").shaped(out.rows, out.heads, 1);
  scan.bias = call.input("bias").shaped(1, out.heads, size);
  scan.rate = call.input("rate").shaped(1, out.heads, 1);
  return scan;
}

void deltaScan(Call& call) {
  DeltaScan scan = readScan(call);
  const auto state = call.output("state").shaped(scan.out.heads, scan.out.cols, scan.out.cols);
  requireContiguous(state);
  scan.state = state;
  scan.lowerBound = call.next("lowerBound").finite();
  call.device.backend().deltaScan(scan);
}

void deltaScanRuns(Call& call) {
  DeltaScan scan = readScan(call);
  const auto runs = readRuns(call, scan.out.rows, scan.out.heads, scan.out.cols, scan.out.cols);
  scan.lowerBound = call.next("lowerBound").finite();
  call.device.backend().deltaScanRuns(scan, runs);
}

std::array<NamedTensor, 4> readAttention(Call& call) {
  const auto out = call.output("out"), q = call.input("q"), keys = call.input("keys"), values = call.input("values");
  q.shaped(out.rows, out.heads, keys.cols);
  values.shaped(keys.rows, keys.heads, out.cols);
  require(q.heads % keys.heads == 0, "the heads of q must be a multiple of the heads of keys");
  require(keys.cols % 16 == 0 && keys.cols <= 576, "keys must have a multiple of 16 columns, at most 576");
  require(values.cols % 16 == 0 && values.cols <= 512, "values must have a multiple of 16 columns, at most 512");
  for (const NamedTensor* tensor : {&out, &q, &keys, &values}) tensor->requireRowsAligned(16);
  return {out, q, keys, values};
}

void attend(Call& call) {
  const auto [out, q, keys, values] = readAttention(call);
  const float scale = call.next("scale").finite();
  const bool causal = call.next("causal").boolean();
  require(!causal || keys.rows >= q.rows, "causal attention needs a key for every query");
  call.device.backend().attend(out, q, keys, values, scale, causal);
}

void selectKeys(Call& call) {
  const auto ids = call.output("ids"), q = call.input("q");
  ids.shaped(q.rows, 1, ids.cols);
  const auto weights = call.input("weights").shaped(q.rows, q.heads, 1);
  const auto keys = call.input("keys");
  keys.shaped(keys.rows, 1, q.cols);
  require(q.heads <= 64, "q must have at most 64 heads");
  require(q.cols % 16 == 0 && q.cols <= 256, "q must have a multiple of 16 columns, at most 256");
  require(keys.rows - q.rows + 1 >= ids.cols, "every row must see at least as many keys as it selects");
  for (const NamedTensor* tensor : {&q, &keys}) tensor->requireRowsAligned(16);
  call.device.backend().selectKeys(ids, q, weights, keys);
}

void attendSelected(Call& call) {
  const auto [out, q, keys, values] = readAttention(call);
  keys.shaped(keys.rows, 1, keys.cols);
  const auto ids = call.input("ids");
  ids.shaped(out.rows, 1, ids.cols);
  call.device.backend().attendSelected(out, q, keys, values, ids, call.next("scale").finite());
}

void rotate(Call& call) {
  const auto x = call.output("x");
  require(x.cols % 2 == 0, "x must have an even number of columns");
  const auto turns = call.input("turns").shaped(x.rows, 2, x.cols / 2);
  call.device.backend().rotate(x, turns, call.next("adjacent").boolean());
}

void route(Call& call) {
  const auto ids = call.output("ids"), shares = call.output("shares"), logits = call.input("logits");
  ids.shaped(logits.rows, 1, ids.cols).requireApartFrom(shares.shapedLike(ids));
  logits.shaped(ids.rows, 1, logits.cols);
  require(logits.cols <= 4096, "logits must have at most 4096 columns");
  require(ids.cols <= 64 && ids.cols <= logits.cols, "ids must have at most 64 columns, and no more than logits");
  const auto bias = call.input("bias").shaped(1, 1, logits.cols);
  call.device.backend().route(ids, shares, logits, bias, call.next("scaling").finite());
}

void readPieces(const Call& call, const Argument& pieces, int64_t blockBytes, ExpertJob& job) {
  const bool shared = call.device.info().sharesHostMemory;
  const uint32_t count = pieces.length();
  if (!shared && count != 1) pieces.fail("must be one piece on this device");
  int64_t filled = 0;
  for (uint32_t index = 0; index < count; ++index) {
    const Argument piece = pieces.element(index);
    if (filled == kBlocksPerExpert) pieces.fail("must hold 51 blocks in all");
    const int64_t blocks = piece.field("blocks").integer(1, kBlocksPerExpert - filled);
    const Argument handle = piece.field("buffer"), offset = piece.field("offset");
    Address block = call.address(handle, offset, blocks * blockBytes);
    if (block.offset % (shared ? 4 : 16) != 0)
      offset.fail(shared ? "must be a multiple of 4" : "must be a multiple of 16");
    for (const int64_t end = filled + blocks; filled < end; block.offset += blockBytes) job.blocks[filled++] = block;
  }
  if (filled != kBlocksPerExpert) pieces.fail("must hold 51 blocks in all");
}

std::vector<ExpertJob> readJobs(const Call& call, const Argument& list, int64_t blockBytes, int64_t outputCount) {
  std::vector<ExpertJob> jobs;
  std::vector<int32_t> outputs;
  for (uint32_t index = 0, count = list.length(); index < count; ++index) {
    const Argument entry = list.element(index);
    ExpertJob job;
    readPieces(call, entry.field("pieces"), blockBytes, job);
    job.outputs = entry.field("outputs").int32s();
    outputs.insert(outputs.end(), job.outputs.begin(), job.outputs.end());
    if (!job.outputs.empty()) jobs.push_back(std::move(job));
  }
  std::sort(outputs.begin(), outputs.end());
  require(outputs.empty() || (outputs.front() >= 0 && outputs.back() < outputCount), "an expert output lies outside out");
  require(std::adjacent_find(outputs.begin(), outputs.end()) == outputs.end(), "an expert output is named twice");
  return jobs;
}

void experts(Call& call) {
  const auto out = call.output("out");
  const auto x = call.input("x").shaped(out.rows, 1, out.cols);
  out.requireApartFrom(x);
  const Argument list = call.next("jobs");
  const int64_t inner = call.next("inner").integer(32, 1 << 20);
  require(x.cols % 32 == 0 && inner % 32 == 0, "the latent and inner widths must be multiples of 32");
  const SituCaps caps = readCaps(call);
  const auto jobs = readJobs(call, list, x.cols * inner / 32, out.rows * out.heads);
  if (!jobs.empty()) call.device.backend().experts(out, x, jobs, inner, caps);
}

void combine(Call& call) {
  const auto out = call.output("out"), outputs = call.input("outputs");
  out.shaped(outputs.rows, 1, outputs.cols);
  call.device.backend().combine(out, outputs, call.input("shares").shaped(outputs.rows, 1, outputs.heads));
}

void argmax(Call& call) {
  constexpr int64_t kMaxExactInFloat = 1 << 24;
  const auto out = call.output("out"), x = call.input("x");
  x.shaped(x.rows, 1, std::min(x.cols, kMaxExactInFloat));
  call.device.backend().argmax(out.shaped(x.rows, 1, std::clamp<int64_t>(out.cols, 2, 3)), x);
}

Tensor readDamageFlag(Call& call) {
  require(call.device.info().unpacksBlocks, "this device's experts are checked as they are read");
  return call.output("flag").shaped(1, 1, 1);
}

std::vector<uint32_t> readChecksums(Call& call) {
  std::vector<uint32_t> checksums = call.next("checksums").uint32s();
  require(!checksums.empty() && checksums.size() <= kMaxSpans, "there must be 1 to 64 checksums");
  return checksums;
}

// Reads a buffer and the pairs of an offset and a length that follow it.
std::pair<Address, std::vector<Span>> readSpans(Call& call, const char* bufferName) {
  const Argument handle = call.next(bufferName);
  const Address start = call.address(handle, Argument(0, "offset", bufferName), 0);
  const std::vector<uint32_t> pairs = call.next("spans").uint32s();
  require(!pairs.empty() && pairs.size() % 2 == 0 && pairs.size() <= 2 * kMaxSpans, "there must be 1 to 64 spans");
  std::vector<Span> spans;
  for (size_t i = 0; i < pairs.size(); i += 2) {
    const Span span{pairs[i], pairs[i + 1]};
    require(span.offset % 16 == 0 && span.bytes % 16 == 0 && span.bytes > 0,
            "a span must start at a multiple of 16 bytes, and be a positive multiple long");
    require(span.offset + span.bytes <= start.buffer->bytes, "a span lies outside its buffer");
    spans.push_back(span);
  }
  return {start, spans};
}

void checkBlocks(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const Argument handle = call.next("buffer"), offset = call.next("offset");
  const size_t blockBytes = call.next("blockBytes").integer(16, 1 << 30);
  const std::vector<uint32_t> checksums = readChecksums(call);
  const Address first = call.address(handle, offset, static_cast<int64_t>(checksums.size() * blockBytes));
  require(first.offset % 16 == 0 && blockBytes % 16 == 0, "the blocks must start at multiples of 16 bytes");
  std::vector<Span> spans;
  for (size_t block = 0; block < checksums.size(); ++block) spans.push_back({block * blockBytes, blockBytes});
  call.device.backend().checkSpans(stream, flag, first, spans, checksums);
}

void checkSpans(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const auto [source, spans] = readSpans(call, "buffer");
  const std::vector<uint32_t> checksums = readChecksums(call);
  require(checksums.size() == spans.size(), "there must be one checksum for each span");
  call.device.backend().checkSpans(stream, flag, source, spans, checksums);
}

void unpackBlocks(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const Argument handle = call.next("target"), offset = call.next("targetOffset");
  const auto [source, spans] = readSpans(call, "source");
  const size_t blockBytes = call.next("blockBytes").integer(16, packing::kMaxBlockBytes);
  const size_t bytes = spans.size() * blockBytes;
  const Address target = call.address(handle, offset, static_cast<int64_t>(bytes));
  require(target.offset % 16 == 0 && blockBytes % 16 == 0, "the blocks must start at multiples of 16 bytes");
  for (const Span& span : spans) {
    require(span.bytes <= blockBytes, "a span is longer than a block");
    const bool apart = target.offset + bytes <= span.offset || span.offset + span.bytes <= target.offset;
    require(target.buffer != source.buffer || apart, "a span overlaps the target");
  }
  call.device.backend().unpackBlocks(stream, flag, target, source, spans, blockBytes);
}

}  // namespace

Stream readStream(Call& call) { return static_cast<Stream>(call.next("stream").integer(0, 1)); }

uint64_t readMark(Call& call, Stream stream) {
  return call.next("mark").integer(0, static_cast<int64_t>(call.device.latestMark(stream)));
}

const std::vector<Operation>& operations() {
  static const std::vector<Operation> all = {
      {"free", freeBuffer},
      {"write", write},
      {"read", read},
      {"copyBytes", copyBytes},
      {"waitFor", waitFor},
      {"holdUntil", holdUntil},
      {"fill", fill},
      {"copy", copy},
      {"elementwise", elementwise},
      {"rmsNorm", rmsNorm},
      {"matmul", matmul},
      {"depthMix", depthMix},
      {"shortConv", shortConv},
      {"deltaScan", deltaScan},
      {"attend", attend},
      {"rotate", rotate},
      {"route", route},
      {"experts", experts},
      {"combine", combine},
      {"argmax", argmax},
      {"checkBlocks", checkBlocks},
      {"checkSpans", checkSpans},
      {"unpackBlocks", unpackBlocks},
      {"layerNorm", layerNorm},
      {"selectKeys", selectKeys},
      {"attendSelected", attendSelected},
      {"shortConvRuns", shortConvRuns},
      {"deltaScanRuns", deltaScanRuns},
  };
  return all;
}

}  // namespace deltafin::addon
