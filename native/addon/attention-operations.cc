// Checks the arguments of dense and sparse attention.
#include "addon/operations.h"

namespace deltafin::addon {
namespace {

void requireAttentionWidths(int64_t keyCols, int64_t valueCols) {
  require(keyCols % 16 == 0 && keyCols <= 576, "keys must have a multiple of 16 columns, at most 576");
  require(valueCols % 16 == 0 && valueCols <= 512, "values must have a multiple of 16 columns, at most 512");
}

std::array<NamedTensor, 4> readAttention(Call& call) {
  const auto out = call.output("out"), q = call.input("q"), keys = call.input("keys"), values = call.input("values");
  q.shaped(out.rows, out.heads, keys.cols);
  values.shaped(keys.rows, keys.heads, out.cols);
  require(q.heads % keys.heads == 0, "the heads of q must be a multiple of the heads of keys");
  requireAttentionWidths(keys.cols, values.cols);
  for (const NamedTensor* tensor : {&out, &q, &keys, &values}) tensor->requireRowsAligned(16);
  return {out, q, keys, values};
}

std::vector<KeyRun> readKeyRuns(Call& call, const Tensor& q) {
  const auto runs = readRuns(call, q.rows, [&](Run run, const Argument& entry) {
    const NamedTensor keys = call.inputIn(entry, "keys");
    keys.shaped(keys.rows, 1, q.cols).requireRowsAligned(16);
    require(keys.rows >= run.rows, "a run needs a key for each of its rows");
    return KeyRun{run, keys};
  });
  for (const KeyRun& run : runs) {
    require(run.keys.rowStride == runs[0].keys.rowStride, "the keys of all runs must have one rowStride");
  }
  return runs;
}

// For attention whose values are the first columns of its keys.
std::array<NamedTensor, 2> readLatentQueries(Call& call) {
  const auto out = call.output("out"), q = call.input("q");
  q.shaped(out.rows, out.heads, q.cols);
  requireAttentionWidths(q.cols, out.cols);
  require(out.cols <= q.cols, "out must have no more columns than q");
  for (const NamedTensor* tensor : {&out, &q}) tensor->requireRowsAligned(16);
  return {out, q};
}

void attend(Call& call) {
  const auto [out, q, keys, values] = readAttention(call);
  const float scale = call.next("scale").finite();
  const bool causal = call.next("causal").boolean();
  require(!causal || keys.rows >= q.rows, "causal attention needs a key for every query");
  call.device.backend().attend(out, q, keys, values, scale, causal);
}

void attendRuns(Call& call) {
  const auto [out, q] = readLatentQueries(call);
  const auto runs = readKeyRuns(call, q);
  call.device.backend().attendRuns(out, q, runs, call.next("scale").finite());
}

std::array<NamedTensor, 3> readSelection(Call& call) {
  const auto ids = call.output("ids"), q = call.input("q");
  ids.shaped(q.rows, 1, ids.cols);
  const auto weights = call.input("weights").shaped(q.rows, q.heads, 1);
  require(q.heads <= 64, "q must have at most 64 heads");
  require(q.cols % 16 == 0 && q.cols <= 256, "q must have a multiple of 16 columns, at most 256");
  q.requireRowsAligned(16);
  return {ids, q, weights};
}

void requireEnoughKeys(const Tensor& keys, int64_t rows, const Tensor& ids) {
  require(keys.rows - rows + 1 >= ids.cols, "every row must see at least as many keys as it selects");
}

void selectKeys(Call& call) {
  const auto [ids, q, weights] = readSelection(call);
  const auto keys = call.input("keys");
  keys.shaped(keys.rows, 1, q.cols).requireRowsAligned(16);
  requireEnoughKeys(keys, q.rows, ids);
  call.device.backend().selectKeys(ids, q, weights, keys);
}

void selectKeysRuns(Call& call) {
  const auto [ids, q, weights] = readSelection(call);
  const auto runs = readKeyRuns(call, q);
  for (const KeyRun& run : runs) requireEnoughKeys(run.keys, run.rows, ids);
  call.device.backend().selectKeysRuns(ids, q, weights, runs);
}

Tensor readSelected(Call& call, const Tensor& out) {
  const auto ids = call.input("ids");
  return ids.shaped(out.rows, 1, ids.cols);
}

void attendSelected(Call& call) {
  const auto [out, q, keys, values] = readAttention(call);
  keys.shaped(keys.rows, 1, keys.cols);
  const Tensor ids = readSelected(call, out);
  call.device.backend().attendSelected(out, q, keys, values, ids, call.next("scale").finite());
}

void attendSelectedRuns(Call& call) {
  const auto [out, q] = readLatentQueries(call);
  const auto runs = readKeyRuns(call, q);
  const Tensor ids = readSelected(call, out);
  call.device.backend().attendSelectedRuns(out, q, runs, ids, call.next("scale").finite());
}

}  // namespace

std::vector<Operation> attentionOperations() {
  return {
      {"attend", attend},         {"selectKeys", selectKeys},         {"attendSelected", attendSelected},
      {"attendRuns", attendRuns}, {"selectKeysRuns", selectKeysRuns}, {"attendSelectedRuns", attendSelectedRuns},
  };
}

}  // namespace deltafin::addon
