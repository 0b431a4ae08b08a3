// Reads the fields of a tensor in one call into JavaScript. Asking N-API for each takes ten times as long, and a
// decode step passes some 12,000 tensors.
#pragma once

#include <js_native_api.h>

#include <optional>

namespace deltafin::addon {

// NaN stands for whatever is not a number.
struct TensorFields {
  double buffer, offset, type, rows, heads, cols, rowStride, headStride;
  double isPacked, packingOffset, packingBytes, packingValues;
};

class TensorFieldReader {
 public:
  explicit TensorFieldReader(napi_env env);
  ~TensorFieldReader();
  TensorFieldReader(const TensorFieldReader&) = delete;
  TensorFieldReader& operator=(const TensorFieldReader&) = delete;

  // Empty if `tensor` is no object, or one of its getters threw.
  std::optional<TensorFields> read(napi_value tensor) const;

 private:
  napi_env env_;
  napi_ref function_ = nullptr;
  void* fields_ = nullptr;  // The function keeps this memory alive.
};

}  // namespace deltafin::addon
