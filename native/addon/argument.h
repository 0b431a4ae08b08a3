// Reads JavaScript values as the backend's types. Whatever comes out lies inside a live buffer.
#pragma once

#include <js_native_api.h>

#include "addon/device.h"
#include "addon/tensor-fields.h"

namespace deltafin::addon {

constexpr int64_t kMaxSafeInteger = (int64_t{1} << 53) - 1;
constexpr int64_t kMaxDimension = INT32_MAX;

struct HostBytes {
  std::byte* data;
  size_t bytes;
};

// A value, and the name under which messages speak of it.
class Argument {
 public:
  Argument(napi_env env, napi_value value, const char* name, const char* parent = nullptr)
      : env_(env), value_(value), name_(name), parent_(parent) {}

  // A number that has already been read.
  Argument(double number, const char* name, const char* parent) : number_(number), name_(name), parent_(parent) {}

  [[noreturn]] void fail(const std::string& problem) const;

  bool isNull() const;
  bool isUndefined() const;
  bool boolean() const;
  double number() const;
  float finite() const;
  float positive() const;
  int64_t integer(int64_t least = 0, int64_t most = kMaxSafeInteger) const;
  std::string text() const;
  HostBytes hostBytes() const;
  // Bytes of a SharedArrayBuffer, which cannot be detached while the device uses it.
  HostBytes sharedBytes() const;
  std::vector<int32_t> int32s() const;
  std::vector<uint32_t> uint32s() const;

  napi_value value() const { return value_; }
  Argument field(const char* name) const;
  uint32_t length() const;
  Argument element(uint32_t index) const;

 private:
  napi_env env_ = nullptr;
  napi_value value_ = nullptr;
  double number_ = 0;
  const char* name_;
  const char* parent_;
};

struct NamedTensor : Tensor {
  const char* name = "";

  [[noreturn]] void fail(const std::string& problem) const;
  const NamedTensor& shaped(int64_t wantedRows, int64_t wantedHeads, int64_t wantedCols) const;
  const NamedTensor& shapedLike(const Tensor& other) const { return shaped(other.rows, other.heads, other.cols); }
  void requireRowsAligned(int64_t bytes) const;
  const NamedTensor& contiguous() const;
  void requireApartFrom(const NamedTensor& other) const;
};

// Hands out the arguments of one call, left to right.
class Call {
 public:
  Call(Device& device, const TensorFieldReader& tensors, napi_env env, const napi_value* values)
      : device(device), tensors_(tensors), env_(env), values_(values) {}

  Argument next(const char* name) { return {env_, *values_++, name}; }
  NamedTensor input(const char* name);
  NamedTensor output(const char* name);
  NamedTensor anyTensor(const char* name);
  // These read a field of an argument as a call of its own would.
  NamedTensor inputIn(const Argument& holder, const char* name) const;
  NamedTensor outputIn(const Argument& holder, const char* name) const;
  // Steps over the next argument if it is null.
  bool skipNull();

  // The start of `bytes` bytes. A discrete device reaches wrapped memory only by copying.
  enum class Use { compute, copy };
  Address address(const Argument& handle, const Argument& offset, int64_t bytes, Use use = Use::compute) const;

  Device& device;

 private:
  void placePacked(NamedTensor& tensor, const TensorFields& fields) const;

  const TensorFieldReader& tensors_;
  napi_env env_;
  const napi_value* values_;
};

}  // namespace deltafin::addon
