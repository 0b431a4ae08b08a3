// Checks the arguments of the packing functions, and runs the long ones on libuv's threads when asked to.
#define NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS
#include "addon/packing.h"

#include <napi.h>

#include <functional>

#include "addon/argument.h"
#include "packing/expert-block.h"
#include "packing/weights.h"

namespace deltafin::addon {
namespace {

using Info = const Napi::CallbackInfo&;

struct Bytes {
  uint8_t* data;
  size_t size;
};

Bytes readBytes(Info info, size_t index, const char* name, size_t unit = 1) {
  const Argument argument(info.Env(), info[index], name);
  const HostBytes host = argument.hostBytes();
  if (host.bytes % unit != 0) argument.fail("must be a multiple of " + std::to_string(unit) + " bytes long");
  return {reinterpret_cast<uint8_t*>(host.data), host.bytes};
}

Bytes readTarget(Info info, Bytes source, size_t unit = 1) {
  const Bytes into = readBytes(info, 1, "into", unit);
  require(into.data + into.size <= source.data || source.data + source.size <= into.data, "into overlaps the source");
  return into;
}

// Holds the source and the target, which are the first two arguments, until the work has ended.
class BackgroundPacking : public Napi::AsyncWorker {
 public:
  BackgroundPacking(Info info, std::function<size_t()> work)
      : AsyncWorker(info.Env()),
        result(info.Env()),
        source_(Napi::Persistent(info[0].As<Napi::Object>())),
        target_(Napi::Persistent(info[1].As<Napi::Object>())),
        work_(std::move(work)) {}

  Napi::Promise::Deferred result;

 private:
  void Execute() override { bytes_ = work_(); }
  void OnOK() override { result.Resolve(Napi::Number::New(Env(), static_cast<double>(bytes_))); }
  void OnError(const Napi::Error& error) override { result.Reject(error.Value()); }

  Napi::ObjectReference source_, target_;
  std::function<size_t()> work_;
  size_t bytes_ = 0;
};

// Returns the packed size, or a promise of it if the fourth argument is true.
Napi::Value pack(Info info, std::function<size_t()> work) {
  if (!Argument(info.Env(), info[3], "inBackground").boolean()) {
    return Napi::Number::New(info.Env(), static_cast<double>(work()));
  }
  auto* worker = new BackgroundPacking(info, std::move(work));  // It deletes itself.
  const Napi::Promise promise = worker->result.Promise();
  worker->Queue();
  return promise;
}

Napi::Value packWeights(Info info) {
  const Bytes raw = readBytes(info, 0, "bf16", 2), into = readTarget(info, raw);
  const auto threads = static_cast<int>(Argument(info.Env(), info[2], "threads").integer(1, 1024));
  return pack(info, [=] { return packing::packWeights(raw.data, raw.size / 2, into.data, into.size, threads); });
}

bool unpackWeights(Info info) {
  const Bytes packed = readBytes(info, 0, "packed"), into = readTarget(info, packed, 2);
  return packing::unpackWeights(packed.data, packed.size, into.data, into.size / 2);
}

bool isSoundPackedWeights(Info info) {
  const Bytes packed = readBytes(info, 0, "packed");
  return packing::isSoundPackedWeights(packed.data, packed.size, Argument(info.Env(), info[1], "values").integer());
}

Napi::Value packBlock(Info info) {
  const Bytes raw = readBytes(info, 0, "raw", 16), into = readTarget(info, raw);
  const bool isScales = Argument(info.Env(), info[2], "isScales").boolean();
  return pack(info, [=] { return packing::packExpertBlock(raw.data, raw.size, isScales, into.data, into.size); });
}

bool unpackBlock(Info info) {
  const Bytes packed = readBytes(info, 0, "packed"), into = readTarget(info, packed);
  return packing::unpackExpertBlock(packed.data, packed.size, into.data, into.size);
}

Napi::Value foldZeros(Info info) {
  const Bytes weights = readBytes(info, 0, "weights");
  packing::foldZeros(weights.data, weights.size, weights.data);
  return {};
}

template <typename Result>
void define(Napi::Object functions, const char* name, Result (*body)(Info)) {
  functions[name] = Napi::Function::New(functions.Env(), [=](Info info) -> Napi::Value {
    try {
      return Napi::Value::From(info.Env(), body(info));
    } catch (const std::exception& error) {
      napi_throw_error(info.Env(), nullptr, (std::string(name) + ": " + error.what()).c_str());
      return {};
    }
  });
}

}  // namespace

napi_value packingFunctions(napi_env env) {
  auto functions = Napi::Object::New(env);
  define(functions, "packWeights", packWeights);
  define(functions, "unpackWeights", unpackWeights);
  define(functions, "isSoundPackedWeights", isSoundPackedWeights);
  define(functions, "packBlock", packBlock);
  define(functions, "unpackBlock", unpackBlock);
  define(functions, "foldZeros", foldZeros);
  return functions;
}

}  // namespace deltafin::addon
