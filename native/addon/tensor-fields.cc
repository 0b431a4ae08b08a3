// The JavaScript half of TensorFieldReader, and how it is called.
#include "addon/tensor-fields.h"

#include <stdexcept>

namespace deltafin::addon {
namespace {

constexpr char kMakeReader[] = R"js((memory) => {
  const fields = new Float64Array(memory);
  const put = (index, value) => { fields[index] = typeof value === 'number' ? value : 0 / 0; };
  return (t) => {
    put(0, t.buffer); put(1, t.offset); put(2, t.type); put(3, t.rows);
    put(4, t.heads); put(5, t.cols); put(6, t.rowStride); put(7, t.headStride);
    const { packing } = t;
    fields[8] = packing === undefined ? 0 : 1;
    if (packing !== undefined) { put(9, packing?.offset); put(10, packing?.bytes); put(11, packing?.values); }
  };
})js";

}  // namespace

TensorFieldReader::TensorFieldReader(napi_env env) : env_(env) {
  napi_value source, makeReader, memory, reader;
  const bool made = napi_create_string_utf8(env, kMakeReader, NAPI_AUTO_LENGTH, &source) == napi_ok &&
                    napi_run_script(env, source, &makeReader) == napi_ok &&
                    napi_create_arraybuffer(env, sizeof(TensorFields), &fields_, &memory) == napi_ok &&
                    napi_call_function(env, memory, makeReader, 1, &memory, &reader) == napi_ok &&
                    napi_create_reference(env, reader, 1, &function_) == napi_ok;
  if (!made) throw std::runtime_error("cannot prepare the backend's argument reader");
}

TensorFieldReader::~TensorFieldReader() { napi_delete_reference(env_, function_); }

std::optional<TensorFields> TensorFieldReader::read(napi_value tensor) const {
  napi_valuetype type;
  napi_value function, ignored;
  const bool done = napi_typeof(env_, tensor, &type) == napi_ok && type == napi_object &&
                    napi_get_reference_value(env_, function_, &function) == napi_ok &&
                    napi_call_function(env_, tensor, function, 1, &tensor, &ignored) == napi_ok;
  if (!done) return std::nullopt;
  return *static_cast<const TensorFields*>(fields_);
}

}  // namespace deltafin::addon
