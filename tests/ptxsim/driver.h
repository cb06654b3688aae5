// The state behind the driver API. One lock guards it, and work runs as it is enqueued, so no stream is ever busy.
#pragma once

#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "error.h"
#include "launch.h"

namespace ptxsim {

struct Model {
  int sm, multiprocessors;
  uint32_t shared_opt_in;
};

struct Context {
  int references = 0;
};

// What a handle stands for. It dies with its context.
struct Object {
  Object() = default;
  Object(const Object&) = delete;
  virtual ~Object() = default;

  Context* context = nullptr;
};

using Work = std::function<void(bool from_graph)>;

// Its address is its handle. A launch can be given other parameters.
struct Node {
  Work work;
  void* function = nullptr;
  std::shared_ptr<Launch> launch = {};
};

struct Graph : Object {
  std::deque<Node> nodes;
};

struct GraphExec : Object {
  const void* source = nullptr;
  std::deque<Node> nodes;
};

enum class CaptureMode : uint8_t { Global, ThreadLocal, Relaxed };

struct Stream : Object {
  struct Capture {
    CaptureMode mode;
    std::thread::id thread;
    std::deque<Node> nodes = {};
    void* last = nullptr;
    bool spoiled = false;
  };

  bool blocking = true;  // Whether it synchronises with the legacy stream.
  std::optional<Capture> capture;
  std::shared_ptr<ByteSet> unfinished;  // Shared by a run of launches. Null unless the last work was a launch.
};

struct Event : Object {
  bool timed = true, captured = false;
  uint64_t graphs_before = 0;  // How many had been launched when it was recorded.
  std::optional<std::chrono::steady_clock::time_point> time;
};

// The caller's buffer, and its option value that holds the capacity and receives the length.
struct JitLog {
  char* text = nullptr;
  void** size = nullptr;
};

struct Linker : Object {
  JitLog log;
  std::string image;
};

struct Function : Object {
  Kernel kernel;
  uint32_t dynamic_shared_limit = 0;
};

struct Module : Object {
  std::map<std::string, void*, std::less<>> functions;
};

struct PinnedMemory : Object {
  static constexpr std::align_val_t kAlignment{256};

  explicit PinnedMemory(size_t size) : bytes(new(kAlignment) std::byte[size]), size(size) {
    std::memset(bytes, 0xFF, size);
  }
  ~PinnedMemory() override { operator delete[](bytes, kAlignment); }

  std::byte* bytes;
  size_t size;
};

struct DeviceMemory : Object {
  DeviceMemory(GlobalMemory& memory, uint64_t size) : memory(memory), address(memory.allocate(size)) {}
  ~DeviceMemory() override { memory.free(address); }

  GlobalMemory& memory;
  uint64_t address;
};

class Driver {
 public:
  void initialize();
  static int version();
  const Model& model() const { return *model_; }
  int devices() const { return contexts_.size(); }
  int checked(int device) const;
  Context& primary_context(int device) { return contexts_[checked(device)]; }
  void release(Context& context);
  std::vector<Context*>& context_stack();  // Of the calling thread.
  bool owns(const Context* context) const;

  void require_initialized() const;
  void require_context();

  // Memory is its own handle. Other handles are never used twice, so a stale one is always noticed.
  void* add(std::unique_ptr<Object> object, void* handle = nullptr);
  template <class T>
  T* find(const void* handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : dynamic_cast<T*>(found->second.get());
  }
  template <class T>
  T& get(const void* handle, Status otherwise = kInvalidHandle) const {
    if (T* object = find<T>(handle)) return *object;
    fail(otherwise, "{} is not a live handle of the right kind", handle);
  }
  template <class T>
  void destroy(const void* handle, Status otherwise = kInvalidHandle) {
    get<T>(handle, otherwise);
    objects_.erase(handle);
  }

  // The pinned allocation that `host` points into, or null. Throws if `size` bytes from there overrun it.
  const void* pinned_owner(const void* host, size_t size) const;

  // Null for a default stream.
  Stream* stream(const void* handle);
  void forbid_on_capturing(const void* stream_handle);
  void enqueue(const void* stream_handle, Work work);
  void forbid_during_capture();  // For calls that allocate or synchronise.
  void report_fault();           // From here on, every call that needs a context fails too.

  GlobalMemory memory;  // Before `objects_`, which free into it.

 private:
  std::vector<Stream*> capturing_streams() const;

  std::optional<Model> model_;
  std::vector<Context> contexts_;
  std::map<const void*, std::unique_ptr<Object>> objects_;
  std::deque<std::vector<Context*>> stacks_;
  std::deque<char> handles_;  // Only their addresses matter.
  Status fault_ = kSuccess;
  bool fault_reported_ = false;
};

}  // namespace ptxsim
