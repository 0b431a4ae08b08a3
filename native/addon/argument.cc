// The checks of type and bounds that every argument goes through.
#include "addon/argument.h"

#include <cmath>

#include "packing/weight-format.h"

namespace deltafin::addon {
namespace {

using std::to_string;

size_t elementBytes(napi_typedarray_type type) {
  switch (type) {
    case napi_int8_array:
    case napi_uint8_array:
    case napi_uint8_clamped_array:
      return 1;
    case napi_int32_array:
    case napi_uint32_array:
    case napi_float32_array:
      return 4;
    case napi_float64_array:
    case napi_bigint64_array:
    case napi_biguint64_array:
      return 8;
    default:
      return 2;
  }
}

bool isArrayOf(napi_env env, napi_value value, napi_typedarray_type wanted) {
  napi_typedarray_type type;
  return napi_get_typedarray_info(env, value, &type, nullptr, nullptr, nullptr, nullptr) == napi_ok && type == wanted;
}

template <typename Element>
std::vector<Element> copyOf(HostBytes host) {
  const auto* first = reinterpret_cast<const Element*>(host.data);
  return {first, first + host.bytes / sizeof(Element)};
}

std::string shapeText(int64_t rows, int64_t heads, int64_t cols) {
  return "[" + to_string(rows) + ", " + to_string(heads) + ", " + to_string(cols) + "]";
}

// The bytes from a tensor's first element to the end of its last. A figure that would overflow exceeds any buffer.
int64_t spanBytes(const Tensor& t) {
  const __int128 elements = __int128{t.rows - 1} * t.rowStride + __int128{t.heads - 1} * t.headStride + t.cols;
  const __int128 bytes = elements * static_cast<int>(t.type);
  return bytes > kMaxSafeInteger ? kMaxSafeInteger : static_cast<int64_t>(bytes);
}

// Whether `outer` copies of `inner` runs of `cols` elements all lie apart.
bool nests(int64_t outer, int64_t outerStride, int64_t inner, int64_t innerStride, int64_t cols) {
  return (inner == 1 || innerStride >= cols) && (outer == 1 || outerStride >= (inner - 1) * innerStride + cols);
}

}  // namespace

void Argument::fail(const std::string& problem) const {
  throw ArgumentError((parent_ ? std::string(parent_) + "." : "") + name_ + " " + problem);
}

bool Argument::isNull() const {
  napi_valuetype type;
  return napi_typeof(env_, value_, &type) == napi_ok && type == napi_null;
}

bool Argument::isUndefined() const {
  napi_valuetype type;
  return napi_typeof(env_, value_, &type) == napi_ok && type == napi_undefined;
}

bool Argument::boolean() const {
  bool result = false;
  if (napi_get_value_bool(env_, value_, &result) != napi_ok) fail("must be true or false");
  return result;
}

double Argument::number() const {
  double result = number_;
  if (value_ && napi_get_value_double(env_, value_, &result) != napi_ok) fail("must be a number");
  return result;
}

float Argument::finite() const {
  const auto result = static_cast<float>(number());
  if (!std::isfinite(result)) fail("must be finite");
  return result;
}

float Argument::positive() const {
  const float result = finite();
  if (result <= 0) fail("must be above 0");
  return result;
}

int64_t Argument::integer(int64_t least, int64_t most) const {
  const double value = number();
  const bool inRange = value >= static_cast<double>(least) && value <= static_cast<double>(most);
  if (!inRange || static_cast<double>(static_cast<int64_t>(value)) != value) {
    fail("must be a whole number from " + to_string(least) + " to " + to_string(most));
  }
  return static_cast<int64_t>(value);
}

std::string Argument::text() const {
  size_t bytes = 0;
  if (napi_get_value_string_utf8(env_, value_, nullptr, 0, &bytes) != napi_ok) fail("must be a string");
  std::string result(bytes, '\0');
  napi_get_value_string_utf8(env_, value_, result.data(), bytes + 1, nullptr);
  return result;
}

HostBytes Argument::hostBytes() const {
  napi_typedarray_type type;
  size_t length = 0;
  void* data = nullptr;
  if (napi_get_typedarray_info(env_, value_, &type, &length, &data, nullptr, nullptr) == napi_ok) {
    length *= elementBytes(type);
  } else if (napi_get_dataview_info(env_, value_, &length, &data, nullptr, nullptr) != napi_ok) {
    fail("must be a typed array or a DataView");
  }
  return {static_cast<std::byte*>(data), length};
}

HostBytes Argument::sharedBytes() const {
  napi_value owner;
  bool isPlain = true;
  if (napi_get_typedarray_info(env_, value_, nullptr, nullptr, nullptr, &owner, nullptr) == napi_ok) {
    napi_is_arraybuffer(env_, owner, &isPlain);
  }
  if (isPlain) fail("must be a view of a SharedArrayBuffer");
  return hostBytes();
}

std::vector<int32_t> Argument::int32s() const {
  if (!isArrayOf(env_, value_, napi_int32_array)) fail("must be an Int32Array");
  return copyOf<int32_t>(hostBytes());
}

std::vector<uint32_t> Argument::uint32s() const {
  if (!isArrayOf(env_, value_, napi_uint32_array)) fail("must be a Uint32Array");
  return copyOf<uint32_t>(hostBytes());
}

Argument Argument::field(const char* name) const {
  // Asked first, because reading a field of null would raise the engine's own, nameless error.
  napi_valuetype type;
  napi_value result = nullptr;
  const bool isObject = napi_typeof(env_, value_, &type) == napi_ok && type == napi_object;
  if (!isObject || napi_get_named_property(env_, value_, name, &result) != napi_ok) fail("must be an object");
  return {env_, result, name, name_};
}

uint32_t Argument::length() const {
  uint32_t result = 0;
  if (napi_get_array_length(env_, value_, &result) != napi_ok) fail("must be an array");
  return result;
}

Argument Argument::element(uint32_t index) const {
  napi_value result = nullptr;
  if (napi_get_element(env_, value_, index, &result) != napi_ok) fail("must be an array");
  return {env_, result, name_, parent_};
}

void NamedTensor::fail(const std::string& problem) const { throw ArgumentError(name + (" " + problem)); }

const NamedTensor& NamedTensor::shaped(int64_t wantedRows, int64_t wantedHeads, int64_t wantedCols) const {
  if (rows != wantedRows || heads != wantedHeads || cols != wantedCols) {
    fail("is " + shapeText(rows, heads, cols) + " but must be " + shapeText(wantedRows, wantedHeads, wantedCols));
  }
  return *this;
}

void NamedTensor::requireRowsAligned(int64_t bytes) const {
  const int64_t elements = bytes / static_cast<int>(type);
  const bool stepsAligned = (rows == 1 || rowStride % elements == 0) && (heads == 1 || headStride % elements == 0);
  if (offset % bytes != 0 || !stepsAligned)
    fail("must have rows that start at multiples of " + to_string(bytes) + " bytes");
}

const NamedTensor& NamedTensor::contiguous() const {
  if ((heads > 1 && headStride != cols) || (rows > 1 && rowStride != heads * cols)) fail("must be contiguous");
  return *this;
}

void NamedTensor::requireApartFrom(const NamedTensor& other) const {
  if (buffer == other.buffer && offset == other.offset) fail(std::string("must not be ") + other.name);
}

Address Call::address(const Argument& handle, const Argument& offset, int64_t bytes, Use use) const {
  Buffer* buffer = device.find(handle.integer());
  if (!buffer) handle.fail("names no live buffer");
  if (use == Use::compute && buffer->wrapped && !device.info().sharesHostMemory) {
    handle.fail("is host memory, which this device can only copy");
  }
  const int64_t start = offset.integer();
  if (static_cast<uint64_t>(start + bytes) > buffer->bytes) {
    offset.fail("is " + to_string(start) + ", and " + to_string(bytes) + " bytes from there do not fit a buffer of " +
                to_string(buffer->bytes));
  }
  return {buffer, static_cast<size_t>(start)};
}

bool Call::skipNull() {
  const bool isNull = Argument(env_, *values_, "").isNull();
  if (isNull) ++values_;
  return isNull;
}

NamedTensor Call::anyTensor(const char* name) {
  NamedTensor tensor;
  tensor.name = name;
  const auto fields = tensors_.read(*values_++);
  if (!fields) tensor.fail("must be a tensor");
  const int64_t type = Argument(fields->type, "type", name).integer(1, 4);
  if (type == 3) tensor.fail("has an unknown type");
  tensor.type = static_cast<ElementType>(type);
  tensor.rows = Argument(fields->rows, "rows", name).integer(1, kMaxDimension);
  tensor.heads = Argument(fields->heads, "heads", name).integer(1, kMaxDimension);
  tensor.cols = Argument(fields->cols, "cols", name).integer(1, kMaxDimension);
  tensor.rowStride = Argument(fields->rowStride, "rowStride", name).integer();
  tensor.headStride = Argument(fields->headStride, "headStride", name).integer();
  if (fields->isPacked != 0) {
    placePacked(tensor, *fields);
    return tensor;
  }
  const Argument handle(fields->buffer, "buffer", name), offset(fields->offset, "offset", name);
  static_cast<Address&>(tensor) = address(handle, offset, spanBytes(tensor));
  tensor.requireRowsAligned(4);
  return tensor;
}

void Call::placePacked(NamedTensor& tensor, const TensorFields& fields) const {
  constexpr int64_t kMaxValues = int64_t{1} << 44;
  if (tensor.type != ElementType::bf16) tensor.fail("is packed, so it must be bf16");
  if (!device.info().multipliesPacked) tensor.fail("is packed, which this device cannot multiply");
  const Argument offset(fields.packingOffset, "packing.offset", tensor.name);
  const Argument size(fields.packingBytes, "packing.bytes", tensor.name);
  const int64_t values = Argument(fields.packingValues, "packing.values", tensor.name).integer(1, kMaxValues);
  const int64_t bytes = size.integer(static_cast<int64_t>(packing::PackedLayout(values).patches));
  const Address start = address(Argument(fields.buffer, "buffer", tensor.name), offset, bytes);
  if (start.offset % 16 != 0) offset.fail("must be a multiple of 16");
  tensor.buffer = start.buffer;
  tensor.packing = {start.offset, static_cast<size_t>(bytes), values};
  const int64_t first = Argument(fields.offset, "offset", tensor.name).integer();
  if (first + spanBytes(tensor) > 2 * values) tensor.fail("reaches past the " + to_string(values) + " packed values");
  tensor.offset = first;
  tensor.requireRowsAligned(32);
}

NamedTensor Call::input(const char* name) {
  const NamedTensor tensor = anyTensor(name);
  if (tensor.type != ElementType::f32) tensor.fail("must be f32");
  return tensor;
}

NamedTensor Call::inputIn(const Argument& holder, const char* name) const {
  const napi_value value = holder.field(name).value();
  return Call(device, tensors_, env_, &value).input(name);
}

NamedTensor Call::outputIn(const Argument& holder, const char* name) const {
  const napi_value value = holder.field(name).value();
  return Call(device, tensors_, env_, &value).output(name);
}

NamedTensor Call::output(const char* name) {
  const NamedTensor t = input(name);
  if (!nests(t.rows, t.rowStride, t.heads, t.headStride, t.cols) &&
      !nests(t.heads, t.headStride, t.rows, t.rowStride, t.cols)) {
    t.fail("is written to, so its rows must not overlap");
  }
  return t;
}

}  // namespace deltafin::addon
