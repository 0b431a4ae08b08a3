// Checks the arguments of dense and sparse attention.
#include "addon/operations.h"

namespace deltafin::addon {
namespace {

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

}  // namespace

std::vector<Operation> attentionOperations() {
  return {
      {"attend", attend},
      {"selectKeys", selectKeys},
      {"attendSelected", attendSelected},
  };
}

}  // namespace deltafin::addon
