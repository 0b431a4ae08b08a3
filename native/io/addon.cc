// Binds direct I/O for JavaScript, and checks every offset and length. drive-workers/sources/io-addon.ts gives the types.
// A result may arrive while its thread is being ended, when JavaScript can no longer be called or thrown to.
#define NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS

#include <dlfcn.h>
#include <napi.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "io/blocks.h"
#include "io/read_queue.h"

namespace deltafin::io {
namespace {

constexpr double kMaxSafeInteger = 9007199254740991.0;

void expect(const Napi::Value& value, bool holds, const char* message) {
  if (!holds) throw Napi::RangeError::New(value.Env(), message);
}

struct View {
  uint8_t* data;
  size_t length;
};

// Through the C interface, because the C++ one cannot reach a SharedArrayBuffer.
View viewOf(const Napi::Value& value) {
  napi_typedarray_type type;
  size_t length;
  void* data;
  const bool isTyped = napi_get_typedarray_info(value.Env(), value, &type, &length, &data, nullptr, nullptr) == napi_ok;
  expect(value, isTyped && type == napi_uint8_array, "a Uint8Array was expected");
  return {static_cast<uint8_t*>(data), length};
}

double numberIn(const Napi::Value& value, double least, double most) {
  const double number = value.IsNumber() ? value.As<Napi::Number>().DoubleValue() : NAN;
  expect(value, number >= least && number <= most, "an offset, length or other number is out of range");
  return number;
}

int64_t integerIn(const Napi::Value& value, double least, double most) {
  const double number = numberIn(value, least, most);
  expect(value, number == std::floor(number), "a whole number was expected");
  return static_cast<int64_t>(number);
}

double milliseconds(Clock::duration duration) { return std::chrono::duration<double, std::milli>(duration).count(); }

Napi::Array arrayOf(const Napi::Value& value) {
  expect(value, value.IsArray(), "an array was expected");
  return value.As<Napi::Array>();
}

// Blocks of one length, of which the last may be stored as scale4.
void parseWholeBlocks(const Napi::Object& fields, ReadRequest& request, size_t roomLeft) {
  const size_t restored = request.bytes + (request.scaleBase >= 0 ? request.blockBytes / 2 : 0);
  expect(fields, request.blockBytes % 2 == 0 && restored % request.blockBytes == 0, "the read is not whole blocks");
  expect(fields, restored <= roomLeft, "the restored blocks do not fit their memory");
  for (size_t end = request.blockBytes; end <= restored; end += request.blockBytes) {
    request.blockEnds.push_back(std::min(end, request.bytes));
  }
}

// Blocks whose lengths are listed, and which may be packed.
void parseStoredBlocks(const Napi::Object& fields, ReadRequest& request, size_t roomLeft) {
  const auto lengths = arrayOf(fields["storedBytes"]);
  size_t end = 0;
  for (uint32_t at = 0; at < lengths.Length(); at++) {
    request.blockEnds.push_back(end += integerIn(lengths[at], 1, request.blockBytes));
  }
  request.unpacks = fields.Get("unpacks").ToBoolean();
  expect(fields, end > 0 && end == request.bytes && request.scaleBase < 0, "the blocks do not add up to the read");
  const bool fits = !request.unpacks || request.blockEnds.size() <= roomLeft / request.blockBytes;
  expect(fields, fits, "the decoded blocks do not fit their memory");
}

void parseBlocks(const Napi::Object& fields, ReadRequest& request) {
  const size_t roomLeft = static_cast<size_t>(request.room.end - request.target);
  request.blockBytes = integerIn(fields["blockBytes"], 2, UINT32_MAX);
  request.scaleBase = static_cast<int>(integerIn(fields["scaleBase"], -1, 255));
  if (fields.Get("storedBytes").IsUndefined()) {
    parseWholeBlocks(fields, request, roomLeft);
  } else {
    parseStoredBlocks(fields, request, roomLeft);
  }
  if (fields.Get("checksums").IsUndefined()) return;
  const auto list = arrayOf(fields["checksums"]);
  expect(fields, list.Length() == request.blockEnds.size(), "there must be one checksum per block");
  for (uint32_t at = 0; at < list.Length(); at++) {
    request.checksums.push_back(static_cast<uint32_t>(integerIn(list[at], 0, UINT32_MAX)));
  }
}

ReadRequest parseRequest(const Napi::CallbackInfo& info) {
  expect(info[1], info[1].IsObject(), "a read must be an object");
  const auto fields = info[1].As<Napi::Object>();
  const auto room = viewOf(info[2]);
  ReadRequest request;
  request.id = numberIn(info[0], 0, kMaxSafeInteger);
  request.path = fields.Get("file").As<Napi::String>();
  expect(fields, request.path.find('\0') == std::string::npos, "a path cannot hold a zero byte");
  request.offset = integerIn(fields["offset"], 0, kMaxSafeInteger);
  const size_t at = integerIn(fields["at"], 0, room.length);
  request.bytes = integerIn(fields["length"], 0, room.length - at);
  request.target = room.data + at;
  request.room = {room.data, room.data + room.length};
  if (!fields.Get("blockBytes").IsUndefined()) parseBlocks(fields, request);
  if (const Napi::Value delay = fields["delay"]; delay.IsObject()) {
    request.busySeconds = numberIn(delay.As<Napi::Object>()["busySeconds"], 0, 60);
    request.lateSeconds = numberIn(delay.As<Napi::Object>()["lateSeconds"], 0, 60);
  }
  return request;
}

class Reader : public Napi::ObjectWrap<Reader> {
 public:
  static Napi::Function define(Napi::Env env) {
    return DefineClass(env, "Reader",
                       {InstanceMethod<&Reader::submit>("submit"), InstanceMethod<&Reader::takeResults>("takeResults"),
                        InstanceMethod<&Reader::longestCall>("longestCall"), InstanceMethod<&Reader::hold>("hold"),
                        InstanceMethod<&Reader::bytesRead>("bytesRead"),
                        InstanceMethod<&Reader::cancel>("cancel"), InstanceMethod<&Reader::close>("close")});
  }

  explicit Reader(const Napi::CallbackInfo& info) : ObjectWrap(info) {
    const Throttle throttle{numberIn(info[0], 0, kMaxSafeInteger), numberIn(info[1], 0, 60)};
    expect(info[2], info[2].IsFunction(), "a callback was expected");
    queue_ = std::make_shared<ReadQueue>(throttle, [signal = signal_] { signal->NonBlockingCall(); });
    // The finalizer also runs when the thread is ended from outside, after which no result may be signalled.
    *signal_ = Napi::ThreadSafeFunction::New(info.Env(), info[2].As<Napi::Function>(), "deltafin reads", 0, 1,
                                             [queue = queue_](Napi::Env) { queue->shutDown(); });
    signal_->Unref(info.Env());
  }

 private:
  void submit(const Napi::CallbackInfo& info) { queue_->submit(parseRequest(info)); }

  Napi::Value takeResults(const Napi::CallbackInfo& info) {
    const auto results = queue_->takeResults();
    const auto now = Clock::now();
    auto list = Napi::Array::New(info.Env(), results.size());
    for (uint32_t at = 0; at < results.size(); at++) {
      auto result = Napi::Object::New(info.Env());
      result["id"] = results[at].id;
      result["error"] = results[at].error;
      result["direct"] = results[at].direct;
      result["age"] = milliseconds(now - results[at].endedAt);
      list[at] = result;
    }
    return list;
  }

  Napi::Value longestCall(const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), milliseconds(queue_->longestCall()));
  }

  Napi::Value bytesRead(const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), static_cast<double>(queue_->bytesRead()));
  }

  void hold(const Napi::CallbackInfo& info) {
    if (closed_) return;
    info[0].ToBoolean() ? signal_->Ref(info.Env()) : signal_->Unref(info.Env());
  }

  void cancel(const Napi::CallbackInfo&) { queue_->cancel(); }

  void close(const Napi::CallbackInfo&) {
    if (std::exchange(closed_, true)) return;
    queue_->shutDown();
    signal_->Release();
  }

  std::shared_ptr<Napi::ThreadSafeFunction> signal_ = std::make_shared<Napi::ThreadSafeFunction>();
  std::shared_ptr<ReadQueue> queue_;
  bool closed_ = false;
};

template <uint32_t checksum(const uint8_t*, size_t)>
Napi::Value checksumOf(const Napi::CallbackInfo& info) {
  const auto bytes = viewOf(info[0]);
  return Napi::Number::New(info.Env(), checksum(bytes.data, bytes.length));
}

Napi::Value encode(const Napi::CallbackInfo& info) {
  const auto block = viewOf(info[0]), nibbles = viewOf(info[1]);
  expect(info[0], block.length % 2 == 0 && nibbles.length >= block.length / 2, "the nibbles do not fit");
  return Napi::Number::New(info.Env(), encodeScale4(block.data, block.length, nibbles.data));
}

void decode(const Napi::CallbackInfo& info) {
  const auto block = viewOf(info[0]);
  expect(info[0], block.length % 2 == 0, "a block has an even length");
  decodeScale4(block.data, block.length, static_cast<uint8_t>(integerIn(info[1], 0, 255)));
}

Napi::Value bytesToAlignment(const Napi::CallbackInfo& info) {
  const auto alignment = static_cast<uintptr_t>(integerIn(info[1], 1, 1 << 30));
  const auto excess = reinterpret_cast<uintptr_t>(viewOf(info[0]).data) % alignment;
  return Napi::Number::New(info.Env(), static_cast<double>((alignment - excess) % alignment));
}

void preferHugePages([[maybe_unused]] const Napi::CallbackInfo& info) {
#ifdef MADV_HUGEPAGE
  const auto bytes = viewOf(info[0]);
  madvise(bytes.data, bytes.length, MADV_HUGEPAGE);
#endif
}

void dropPages(const Napi::CallbackInfo& info) {
  const auto bytes = viewOf(info[0]);
  expect(info[0], bytes.length % kPageBytes == 0, "only whole pages can be dropped");
#ifdef __linux__
  madvise(bytes.data, bytes.length, MADV_DONTNEED);
#else
  madvise(bytes.data, bytes.length, MADV_FREE);
#endif
}

void evict(const Napi::CallbackInfo& info) { evictFile(info[0].As<Napi::String>()); }

void yieldCore(const Napi::CallbackInfo&) { std::this_thread::yield(); }

// Node unloads an addon with the worker that loaded it, but a detached thread may still be running this code.
void stayLoaded() {
  Dl_info library;
  if (dladdr(reinterpret_cast<void*>(&stayLoaded), &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NODELETE);
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  stayLoaded();
  exports["Reader"] = Reader::define(env);
  exports["crc32c"] = Napi::Function::New<checksumOf<crc32c>>(env);
  exports["crc32cPortable"] = Napi::Function::New<checksumOf<crc32cPortable>>(env);
  exports["encodeScale4"] = Napi::Function::New<encode>(env);
  exports["decodeScale4"] = Napi::Function::New<decode>(env);
  exports["bytesToAlignment"] = Napi::Function::New<bytesToAlignment>(env);
  exports["preferHugePages"] = Napi::Function::New<preferHugePages>(env);
  exports["dropPages"] = Napi::Function::New<dropPages>(env);
  exports["evictFile"] = Napi::Function::New<evict>(env);
  exports["yieldCore"] = Napi::Function::New<yieldCore>(env);
  exports["pageBytes"] = static_cast<double>(kPageBytes);
  exports["readingThreads"] = static_cast<double>(kReadingThreads);
  return exports;
}

}  // namespace
}  // namespace deltafin::io

static Napi::Object initializeAddon(Napi::Env env, Napi::Object exports) {
  return deltafin::io::initialize(env, exports);
}

NODE_API_MODULE(io, initializeAddon)
