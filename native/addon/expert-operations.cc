// Checks the arguments of the operations that route, check, unpack and run experts.
#include <algorithm>

#include "addon/operations.h"
#include "packing/block-format.h"

namespace deltafin::addon {
namespace {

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
  require(outputs.empty() || (outputs.front() >= 0 && outputs.back() < outputCount),
          "an expert output lies outside out");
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

Tensor readDamageFlag(Call& call) {
  require(call.device.info().unpacksBlocks, "this device's experts are checked as they are read");
  return call.output("flag").shaped(1, 1, 1);
}

std::vector<uint32_t> readChecksums(const Argument& list) {
  std::vector<uint32_t> checksums = list.uint32s();
  require(!checksums.empty() && checksums.size() <= kMaxSpans, "there must be 1 to 64 checksums");
  return checksums;
}

// Reads a buffer, and pairs of an offset in it and a length.
std::pair<Address, std::vector<Span>> readSpans(const Call& call, const Argument& handle, const Argument& list) {
  const Address start = call.address(handle, Argument(0, "offset", nullptr), 0);
  const std::vector<uint32_t> pairs = list.uint32s();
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
  const std::vector<uint32_t> checksums = readChecksums(call.next("checksums"));
  const Address first = call.address(handle, offset, static_cast<int64_t>(checksums.size() * blockBytes));
  require(first.offset % 16 == 0 && blockBytes % 16 == 0, "the blocks must start at multiples of 16 bytes");
  std::vector<Span> spans;
  for (size_t block = 0; block < checksums.size(); ++block) spans.push_back({block * blockBytes, blockBytes});
  call.device.backend().checkEach(stream, flag, {{first, spans, checksums}});
}

struct CheckArguments {
  Argument buffer, spans, checksums;
};

CheckJob readCheckJob(const Call& call, const CheckArguments& given) {
  const auto [source, spans] = readSpans(call, given.buffer, given.spans);
  const std::vector<uint32_t> checksums = readChecksums(given.checksums);
  require(checksums.size() == spans.size(), "there must be one checksum for each span");
  return {source, spans, checksums};
}

void checkSpans(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const CheckArguments given{call.next("buffer"), call.next("spans"), call.next("checksums")};
  call.device.backend().checkEach(stream, flag, {readCheckJob(call, given)});
}

void checkEach(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const Argument list = call.next("jobs");
  std::vector<CheckJob> jobs;
  for (uint32_t index = 0, count = list.length(); index < count; ++index) {
    const Argument job = list.element(index);
    jobs.push_back(readCheckJob(call, {job.field("buffer"), job.field("spans"), job.field("checksums")}));
  }
  call.device.backend().checkEach(stream, flag, jobs);
}

size_t readBlockBytes(Call& call) { return call.next("blockBytes").integer(16, packing::kMaxBlockBytes); }

struct UnpackArguments {
  Argument target, targetOffset, source, spans;
};

UnpackJob readUnpackJob(const Call& call, const UnpackArguments& given, size_t blockBytes) {
  const auto [source, spans] = readSpans(call, given.source, given.spans);
  const size_t bytes = spans.size() * blockBytes;
  const Address target = call.address(given.target, given.targetOffset, static_cast<int64_t>(bytes));
  require(target.offset % 16 == 0 && blockBytes % 16 == 0, "the blocks must start at multiples of 16 bytes");
  for (const Span& span : spans) {
    require(span.bytes <= blockBytes, "a span is longer than a block");
    const bool apart = target.offset + bytes <= span.offset || span.offset + span.bytes <= target.offset;
    require(target.buffer != source.buffer || apart, "a span overlaps the target");
  }
  return {target, source, spans};
}

void unpackBlocks(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const UnpackArguments given{call.next("target"), call.next("targetOffset"), call.next("source"), call.next("spans")};
  const size_t blockBytes = readBlockBytes(call);
  call.device.backend().unpackEach(stream, flag, {readUnpackJob(call, given, blockBytes)}, blockBytes);
}

void unpackEach(Call& call) {
  const Stream stream = readStream(call);
  const Tensor flag = readDamageFlag(call);
  const Argument list = call.next("jobs");
  const size_t blockBytes = readBlockBytes(call);
  std::vector<UnpackJob> jobs;
  for (uint32_t index = 0, count = list.length(); index < count; ++index) {
    const Argument job = list.element(index);
    const UnpackArguments given{job.field("target"), job.field("targetOffset"), job.field("source"),
                                job.field("spans")};
    jobs.push_back(readUnpackJob(call, given, blockBytes));
  }
  call.device.backend().unpackEach(stream, flag, jobs, blockBytes);
}

}  // namespace

std::vector<Operation> expertOperations() {
  return {
      {"route", route},           {"experts", experts},
      {"combine", combine},       {"checkBlocks", checkBlocks},
      {"checkSpans", checkSpans}, {"unpackBlocks", unpackBlocks},
      {"unpackEach", unpackEach}, {"checkEach", checkEach},
  };
}

}  // namespace deltafin::addon
