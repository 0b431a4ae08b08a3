// What every backend addon exports. It keeps no global state, so any number of threads may load it.

// A thread that is being terminated cannot take an exception, and that must not abort the process.
#define NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS
#include <napi.h>

#include "addon/operations.h"
#include "addon/packing.h"

namespace deltafin::addon {
namespace {

using Info = const Napi::CallbackInfo&;

Napi::Value toNumber(Info info, uint64_t value) { return Napi::Number::New(info.Env(), static_cast<double>(value)); }

void setUnlessEmpty(Napi::Object object, const char* name, const std::string& text) {
  if (!text.empty()) object[name] = text;
}

BackendOptions readOptions(const Argument& value) {
  BackendOptions options;
  options.threads = static_cast<int>(value.field("threads").integer(0, 1024));
  options.ordinal = static_cast<int>(value.field("ordinal").integer(0, 1024));
  options.instructionSet = value.field("instructionSet").text();
  const Argument pinLimit = value.field("pinLimitBytes");
  if (!pinLimit.isUndefined()) options.pinLimitBytes = pinLimit.integer();
  return options;
}

// Its finaliser also runs when the thread ends, and closes the device.
class BackendObject : public Napi::ObjectWrap<BackendObject> {
 public:
  explicit BackendObject(Info info)
      : ObjectWrap(info),
        tensors_(info.Env()),
        device_(std::make_unique<Device>(readOptions({info.Env(), info[0], "options"}))) {}

  static Napi::Function define(Napi::Env env) {
    std::vector<PropertyDescriptor> methods;
    // The methods are enumerable, so that a recorder can stand in for them all.
    const auto add = [&](const char* name, InstanceMethodCallback method, const void* data = nullptr) {
      methods.push_back(InstanceMethod(name, method, napi_default_jsproperty, const_cast<void*>(data)));
    };
    add("info", &BackendObject::describe);
    add("memory", &BackendObject::memory);
    add("close", &BackendObject::close);
    add("allocate", &BackendObject::allocate);
    add("wrap", &BackendObject::wrap);
    add("mark", &BackendObject::mark);
    add("reached", &BackendObject::reached);
    for (const Operation& operation : operations()) add(operation.name, &BackendObject::run, &operation);
    return DefineClass(env, "Backend", methods);
  }

 private:
  template <typename Body>
  Napi::Value guarded(const char* name, Info info, Body body) {
    // A getter on an argument could otherwise free a buffer that has already passed its checks.
    if (inCall_) return refuse(info, std::string(name) + ": another call is still reading its arguments");
    if (!device_) return refuse(info, std::string(name) + ": the backend is closed");
    std::array<napi_value, kMaxArguments> values;
    for (size_t index = 0; index < values.size(); ++index) values[index] = info[index];
    Call call(*device_, tensors_, info.Env(), values.data());
    Napi::Value result;
    inCall_ = true;
    try {
      device_->backend().makeCurrent();
      result = body(call);
    } catch (const ArgumentError& error) {
      refuse(info, std::string(name) + ": " + error.what());
    } catch (const std::bad_alloc&) {
      refuse(info, std::string(name) + ": out of memory");
    } catch (const std::exception& error) {
      refuse(info, error.what());
    }
    inCall_ = false;
    return result;
  }

  static Napi::Value refuse(Info info, const std::string& message) {
    napi_throw_error(info.Env(), nullptr, message.c_str());
    return {};
  }

  Napi::Value run(Info info) {
    const auto& operation = *static_cast<const Operation*>(info.Data());
    return guarded(operation.name, info, [&](Call& call) {
      operation.run(call);
      return Napi::Value();
    });
  }

  Napi::Value describe(Info info) {
    return guarded("info", info, [&](Call& call) {
      auto result = Napi::Object::New(info.Env());
      result["description"] = call.device.info().description;
      result["sharesHostMemory"] = call.device.info().sharesHostMemory;
      result["integrated"] = call.device.info().integrated;
      result["multipliesPacked"] = call.device.info().multipliesPacked;
      result["unpacksBlocks"] = call.device.info().unpacksBlocks;
      result["maxBufferBytes"] = toNumber(info, call.device.info().maxBufferBytes);
      setUnlessEmpty(result, "uuid", call.device.info().uuid);
      setUnlessEmpty(result, "architecture", call.device.info().architecture);
      return result;
    });
  }

  Napi::Value memory(Info info) {
    return guarded("memory", info, [&](Call& call) {
      const DeviceMemory memory = call.device.backend().memory();
      auto result = Napi::Object::New(info.Env());
      result["free"] = toNumber(info, memory.free);
      result["total"] = toNumber(info, memory.total);
      if (memory.unpinnedBytes > 0) result["unpinnedBytes"] = toNumber(info, memory.unpinnedBytes);
      return result;
    });
  }

  Napi::Value close(Info info) {
    if (!device_) return {};
    return guarded("close", info, [&](Call&) {
      device_.reset();
      return Napi::Value();
    });
  }

  Napi::Value allocate(Info info) {
    return guarded("allocate", info,
                   [&](Call& call) { return toNumber(info, call.device.allocate(call.next("bytes").integer())); });
  }

  Napi::Value wrap(Info info) {
    return guarded("wrap", info, [&](Call& call) {
      const HostBytes host = call.next("memory").sharedBytes();
      auto owner = std::make_shared<Napi::ObjectReference>(Napi::Persistent(info[0].As<Napi::Object>()));
      return toNumber(info, call.device.wrap(host.data, host.bytes, std::move(owner)));
    });
  }

  Napi::Value mark(Info info) {
    return guarded("mark", info, [&](Call& call) { return toNumber(info, call.device.mark(readStream(call))); });
  }

  Napi::Value reached(Info info) {
    return guarded("reached", info, [&](Call& call) {
      const Stream stream = readStream(call);
      const uint64_t mark = readMark(call, stream);
      return Napi::Boolean::New(info.Env(), mark == 0 || call.device.backend().reached(stream, mark));
    });
  }

  TensorFieldReader tensors_;
  std::unique_ptr<Device> device_;
  bool inCall_ = false;
};

Napi::Value listInstructionSets(Info info) {
  auto names = Napi::Array::New(info.Env());
  for (const std::string& name : instructionSets()) names[names.Length()] = name;
  return names;
}

Napi::Value describeGpus(Info info) {
  auto gpus = Napi::Array::New(info.Env());
  for (const ListedGpu& gpu : listGpus()) {
    auto entry = Napi::Object::New(info.Env());
    entry["ordinal"] = toNumber(info, gpu.ordinal);
    entry["description"] = gpu.description;
    entry["uuid"] = gpu.uuid;
    entry["architecture"] = gpu.architecture;
    entry["totalBytes"] = toNumber(info, gpu.totalBytes);
    entry["integrated"] = gpu.integrated;
    setUnlessEmpty(entry, "problem", gpu.problem);
    gpus[gpus.Length()] = entry;
  }
  return gpus;
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  exports["Backend"] = BackendObject::define(env);
  exports["instructionSets"] = Napi::Function::New(env, listInstructionSets);
  exports["gpus"] = Napi::Function::New(env, describeGpus);
  exports["packing"] = packingFunctions(env);
  return exports;
}

}  // namespace

NODE_API_MODULE(backend, initialise)

}  // namespace deltafin::addon
