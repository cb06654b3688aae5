#include "driver.h"

#include <algorithm>
#include <cstdlib>

namespace ptxsim {
namespace {

// The T4, A100, RTX 3090, RTX 4090, H100, B200 and RTX 5090.
constexpr Model kModels[] = {{75, 40, 64 << 10},   {80, 108, 163 << 10},  {86, 82, 99 << 10},  {89, 128, 99 << 10},
                             {90, 132, 227 << 10}, {100, 148, 227 << 10}, {120, 170, 99 << 10}};

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  if (!text || !*text) return otherwise;
  char* end = nullptr;
  const long value = std::strtol(text, &end, 10);
  if (*end || value < 0 || value > 99999) fail(kInvalidValue, "{}={} is not a number from 0 to 99999", name, text);
  return value;
}

}  // namespace

void Driver::initialize() {
  if (model_) return;
  const int sm = setting("PTXSIM_SM", 90), devices = setting("PTXSIM_DEVICES", 1);
  const Model* model = std::ranges::find(kModels, sm, &Model::sm);
  if (model == std::end(kModels)) fail(kInvalidValue, "PTXSIM_SM={} is not one of 75, 80, 86, 89, 90, 100 and 120", sm);
  const int processors = setting("PTXSIM_PROCESSORS", model->multiprocessors);
  if (devices == 0) throw Error{kNoDevice};
  contexts_.resize(devices);
  model_ = {sm, processors, model->shared_opt_in};
}

int Driver::version() { return setting("PTXSIM_DRIVER_VERSION", 13000); }

int Driver::checked(int device) const {
  if (device < 0 || device >= devices()) throw Error{kInvalidDevice};
  return device;
}

void Driver::release(Context& context) {
  if (context.references == 0) fail(kInvalidContext, "the primary context is not retained");
  if (--context.references == 0) {
    std::erase_if(objects_, [&](const auto& entry) { return entry.second->context == &context; });
  }
}

std::vector<Context*>& Driver::context_stack() {
  // Not a thread_local vector, which would be gone by the time that a program's static destructors call the driver.
  thread_local std::vector<Context*>* stack = nullptr;
  if (!stack) stack = &stacks_.emplace_back();
  return *stack;
}

bool Driver::owns(const Context* context) const {
  return std::ranges::any_of(contexts_, [&](const Context& own) { return &own == context; });
}

void Driver::require_initialized() const {
  if (!model_) throw Error{kNotInitialized};
}

void Driver::require_context() {
  require_initialized();
  if (context_stack().empty()) fail(kInvalidContext, "no context is current on this thread");
  if (context_stack().back()->references == 0) fail(kContextIsDestroyed, "the current context has been released");
  if (fault_reported_) throw Error{fault_};
}

void* Driver::add(std::unique_ptr<Object> object, void* handle) {
  if (!handle) handle = &handles_.emplace_back();
  object->context = context_stack().back();
  objects_[handle] = std::move(object);
  return handle;
}

const void* Driver::pinned_owner(const void* host, size_t size) const {
  const auto after = objects_.upper_bound(host);
  const auto* pinned = after == objects_.begin() ? nullptr : find<PinnedMemory>(std::prev(after)->first);
  if (!pinned) return nullptr;
  const size_t offset = static_cast<const std::byte*>(host) - pinned->bytes, extent = pinned->size;
  if (offset >= extent) return nullptr;
  if (size > extent - offset) {
    fail(kInvalidValue, "{} bytes at offset {} overrun {} pinned bytes", size, offset, extent);
  }
  return pinned->bytes;
}

std::vector<Stream*> Driver::capturing_streams() const {
  std::vector<Stream*> streams;
  for (const auto& [handle, object] : objects_) {
    if (auto* stream = dynamic_cast<Stream*>(object.get()); stream && stream->capture) streams.push_back(stream);
  }
  return streams;
}

Stream* Driver::stream(const void* handle) {
  constexpr uintptr_t kPerThread = 2;  // 0 and 1 are the legacy stream.
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number > kPerThread) return &get<Stream>(handle);
  for (Stream* stream : capturing_streams()) {
    if (!stream->blocking || number == kPerThread) continue;
    stream->capture->spoiled = true;
    fail(kCaptureImplicit, "the legacy stream cannot be used while a blocking stream captures");
  }
  return nullptr;
}

void Driver::forbid_on_capturing(const void* stream_handle) {
  if (Stream* target = stream(stream_handle); target && target->capture) {
    target->capture->spoiled = true;
    fail(kCaptureUnsupported, "the stream is capturing");
  }
}

void Driver::enqueue(const void* stream_handle, Work work) {
  Stream* target = stream(stream_handle);
  if (target) target->unfinished.reset();
  if (target && target->capture) {
    if (target->capture->spoiled) throw Error{kCaptureInvalidated};
    target->capture->last = &target->capture->nodes.emplace_back(Node{std::move(work)});
  } else if (fault_ == kSuccess) {
    try {
      work(false);
    } catch (const Error& error) {
      fmt::print(stderr, "ptxsim: {}\n", error.message);
      fault_ = error.status;
    }
  }
}

void Driver::forbid_during_capture() {
  for (Stream* stream : capturing_streams()) {
    Stream::Capture& capture = *stream->capture;
    const bool own = capture.thread == std::this_thread::get_id();
    if (capture.mode == CaptureMode::Relaxed || (capture.mode == CaptureMode::ThreadLocal && !own)) continue;
    capture.spoiled = true;
    fail(kCaptureUnsupported, "not allowed during stream capture");
  }
}

void Driver::report_fault() {
  if (fault_ == kSuccess) return;
  fault_reported_ = true;
  throw Error{fault_};
}

}  // namespace ptxsim
