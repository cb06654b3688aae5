// The exported functions, with the signatures of cuda.h. Handles are void pointers, and enumerations are ints.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <span>
#include <utility>

#include "driver.h"
#include "tensor_map.h"

#define PTXSIM_API extern "C" __attribute__((visibility("default")))

using namespace ptxsim;

namespace {

// Starts what cuLinkComplete returns in place of a cubin; the PTX follows.
constexpr std::string_view kImageTag = "\177PTXSIM";

// Never destroyed, because a program's static destructors may still call the driver.
Driver& driver = *new Driver;
auto& calls = *new std::map<std::string_view, uint64_t>;
std::mutex mutex;

enum class Needs : uint8_t { Nothing, Init, Context };

Status invoke(const char* name, Needs needs, void (*run)(const void*), const void* body) {
  const std::scoped_lock lock(mutex);
  ++calls[name];
  try {
    if (needs == Needs::Init) driver.require_initialized();
    if (needs == Needs::Context) driver.require_context();
    run(body);
    return kSuccess;
  } catch (const Error& error) {
    if (!error.message.empty()) fmt::print(stderr, "ptxsim: {}: {}\n", name, error.message);
    return error.status;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

template <class Body>
Status call(const Body& body, Needs needs = Needs::Context, const char* name = __builtin_FUNCTION()) {
  return invoke(name, needs, [](const void* erased) { (*static_cast<const Body*>(erased))(); }, &body);
}

void require(bool valid, const char* rule) {
  if (!valid) fail(kInvalidValue, "{}", rule);
}

template <class T>
T& at(T* pointer) {
  require(pointer != nullptr, "a pointer is null");
  return *pointer;
}

template <class T>
T& create(void** handle) {
  void*& result = at(handle);
  return driver.get<T>(result = driver.add(std::make_unique<T>()));
}

void get_text(int status, const char** text, const char* StatusText::* which) {
  const StatusText* found = describe(status);
  at(text) = found ? found->*which : nullptr;
  if (!found) throw Error{kInvalidValue};
}

int attribute(int which) {
  const Model& model = driver.model();
  const std::pair<int, uint32_t> known[] = {{1, kMaxThreads},
                                            {2, kMaxBlock[0]},
                                            {3, kMaxBlock[1]},
                                            {4, kMaxBlock[2]},
                                            {5, kMaxGrid[0]},
                                            {6, kMaxGrid[1]},
                                            {7, kMaxGrid[2]},
                                            {8, kStaticSharedLimit},
                                            {10, kLanes},
                                            {16, model.multiprocessors},
                                            {75, model.sm / 10},
                                            {76, model.sm % 10},
                                            {97, model.shared_opt_in}};
  for (const auto& [number, value] : known) {
    if (number == which) return value;
  }
  fail(kInvalidValue, "device attribute {} is not simulated", which);
}

// A graph keeps addresses, not memory, so both ends are looked up again each time that the copy runs.
void enqueue_copy(void* stream, uint64_t device, std::byte* host, size_t size, bool to_device) {
  if (size == 0) return;
  require(host && driver.memory.find(device, size), "the copy is not within one allocation");
  const void* pinned = driver.pinned_owner(host, size);
  driver.enqueue(stream, [=](bool) {
    std::byte* bytes = driver.memory.find(device, size);
    if (!bytes || (pinned && !driver.find<PinnedMemory>(pinned))) fail(kIllegalAddress, "a graph copies freed memory");
    std::memcpy(to_device ? bytes : host, to_device ? host : bytes, size);
    if (!to_device) calls["bytes downloaded"] += size;
  });
}

void run_and_count(const Launch& launch, bool from_graph, ByteSet* unfinished) {
  const char* path = std::getenv("PTXSIM_COUNTERS");
  if (!path || !*path) return run(launch, driver.memory, nullptr, unfinished);
  Counters counters;
  run(launch, driver.memory, &counters, unfinished);
  std::FILE* file = std::fopen(path, "a");
  if (!file) fail(kLaunchFailed, "cannot append to PTXSIM_COUNTERS={}", path);
  fmt::print(file, "{{\"kernel\": \"{}\", \"grid\": {}, \"block\": {}, {}, \"from_graph\": {}, \"overlaps\": {}}}\n",
             launch.kernel->name, to_json(launch.grid), to_json(launch.block), counters.json(), from_graph,
             launch.overlaps);
  std::fclose(file);
}

// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  Dim3 grid, block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// CUDA_KERNEL_NODE_PARAMS_v1.
struct KernelNodeParameters {
  void* function;
  Dim3 grid, block;
  unsigned shared_bytes;
  void **arguments, **extra;
};

Launch make_launch(void* handle, const LaunchConfig& config, void** arguments, void** extra) {
  const Function& function = driver.get<Function>(handle);
  if (function.context != driver.context_stack().back()) fail(kInvalidHandle, "the kernel is of another context");
  const Kernel& kernel = function.kernel;
  require(!extra && (arguments || kernel.parameters.empty()), "arguments must be passed as kernelParams");
  Launch launch{&kernel, config.grid, config.block, config.shared_bytes};
  check_limits(launch, function.dynamic_shared_limit);
  launch.parameters.resize(kernel.parameter_bytes);
  for (const auto& [offset, size] : kernel.parameters) {
    std::memcpy(&launch.parameters[offset], &at(static_cast<std::byte*>(*arguments++)), size);
  }
  return launch;
}

void enqueue_launch(void* handle, const LaunchConfig& config, void** arguments, void** extra) {
  constexpr int kProgrammaticStreamSerialization = 6, kFirstWithOverlap = 90;
  const auto launch = std::make_shared<Launch>(make_launch(handle, config, arguments, extra));
  Stream* stream = driver.stream(config.stream);
  std::shared_ptr<ByteSet> unfinished = stream ? stream->unfinished : nullptr;
  for (const LaunchAttribute& attribute : std::span(config.attributes, config.attribute_count)) {
    require(attribute.id == kProgrammaticStreamSerialization, "that launch attribute is not simulated");
    launch->overlaps = unfinished && attribute.value[0] != 0;
  }
  if (!unfinished && driver.model().sm >= kFirstWithOverlap) unfinished = std::make_shared<ByteSet>();
  driver.enqueue(config.stream, [handle, launch, unfinished](bool from_graph) {
    if (!driver.find<Function>(handle)) fail(kLaunchFailed, "a graph launches a kernel of an unloaded module");
    run_and_count(*launch, from_graph, unfinished.get());
  });
  if (stream && stream->capture) {
    stream->capture->nodes.back().function = handle;
    stream->capture->nodes.back().launch = launch;
  }
  if (stream) stream->unfinished = unfinished;
}

JitLog find_log(unsigned count, const int* options, void** values) {
  constexpr int kErrorLog = 5, kErrorLogSize = 6;
  require(count == 0 || (options && values), "the options are null");
  JitLog log;
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == kErrorLog) log.text = static_cast<char*>(values[i]);
    if (options[i] == kErrorLogSize) log.size = &values[i];
  }
  return log;
}

std::vector<Kernel> compile(std::string_view ptx, const JitLog& log) {
  try {
    return parse_module(ptx, {driver.model().sm, Driver::version()});
  } catch (const Error& error) {
    const unsigned capacity = log.text && log.size ? reinterpret_cast<uintptr_t>(*log.size) : 0;
    if (capacity == 0) throw;
    const uintptr_t size = error.message.copy(log.text, capacity - 1);
    log.text[size] = '\0';
    *log.size = std::bit_cast<void*>(size);
    throw Error{error.status};
  }
}

}  // namespace

// Besides functions, it counts "bytes downloaded", and "waits behind a graph" for events that a later graph follows.
PTXSIM_API uint64_t ptxsim_calls(const char* name) {
  const std::scoped_lock lock(mutex);
  const auto found = calls.find(name);
  return found == calls.end() ? 0 : found->second;
}

// The driver and its devices.

PTXSIM_API Status cuInit(unsigned flags) {
  const auto body = [&] {
    require(flags == 0, "the flags must be 0");
    driver.initialize();
  };
  return call(body, Needs::Nothing);
}

PTXSIM_API Status cuDriverGetVersion(int* version) {
  return call([&] { at(version) = Driver::version(); }, Needs::Nothing);
}

PTXSIM_API Status cuGetErrorName(int status, const char** text) {
  return call([&] { get_text(status, text, &StatusText::name); }, Needs::Nothing);
}

PTXSIM_API Status cuGetErrorString(int status, const char** text) {
  return call([&] { get_text(status, text, &StatusText::description); }, Needs::Nothing);
}

PTXSIM_API Status cuDeviceGetCount(int* count) {
  return call([&] { at(count) = driver.devices(); }, Needs::Init);
}

PTXSIM_API Status cuDeviceGet(int* device, int ordinal) {
  return call([&] { at(device) = driver.checked(ordinal); }, Needs::Init);
}

PTXSIM_API Status cuDeviceGetName(char* name, int size, int device) {
  const auto body = [&] {
    require(name && size > 0, "the buffer is empty");
    std::snprintf(name, size, "PTX simulator %d (sm_%d)", driver.checked(device), driver.model().sm);
  };
  return call(body, Needs::Init);
}

PTXSIM_API Status cuDeviceGetAttribute(int* value, int which, int device) {
  const auto body = [&] {
    driver.checked(device);
    at(value) = attribute(which);
  };
  return call(body, Needs::Init);
}

// Contexts.

PTXSIM_API Status cuDevicePrimaryCtxRetain(Context** context, int device) {
  return call([&] { ++(at(context) = &driver.primary_context(device))->references; }, Needs::Init);
}

PTXSIM_API Status cuDevicePrimaryCtxRelease_v2(int device) {
  return call([&] { driver.release(driver.primary_context(device)); }, Needs::Init);
}

PTXSIM_API Status cuCtxPushCurrent_v2(Context* context) {
  const auto body = [&] {
    if (!driver.owns(context)) fail(kInvalidContext, "that is not a context");
    driver.context_stack().push_back(context);
  };
  return call(body, Needs::Init);
}

PTXSIM_API Status cuCtxPopCurrent_v2(Context** context) {
  const auto body = [&] {
    if (driver.context_stack().empty()) fail(kInvalidContext, "no context is current on this thread");
    if (context) *context = driver.context_stack().back();
    driver.context_stack().pop_back();
  };
  return call(body, Needs::Init);
}

PTXSIM_API Status cuCtxGetCurrent(Context** context) {
  return call([&] { at(context) = driver.context_stack().empty() ? nullptr : driver.context_stack().back(); },
              Needs::Init);
}

// Memory.

PTXSIM_API Status cuMemAlloc_v2(uint64_t* address, size_t size) {
  return call([&] {
    driver.forbid_during_capture();
    auto memory = std::make_unique<DeviceMemory>(driver.memory, size);
    at(address) = memory->address;
    driver.add(std::move(memory), std::bit_cast<void*>(*address));
  });
}

PTXSIM_API Status cuMemFree_v2(uint64_t address) {
  return call([&] {
    driver.forbid_during_capture();
    driver.report_fault();
    if (address) driver.destroy<DeviceMemory>(std::bit_cast<void*>(address), kInvalidValue);
  });
}

PTXSIM_API Status cuMemAllocHost_v2(void** pointer, size_t size) {
  return call([&] {
    driver.forbid_during_capture();
    require(size > 0, "cannot allocate 0 bytes");
    if (size > GlobalMemory::kCapacity) throw Error{kOutOfMemory};
    auto memory = std::make_unique<PinnedMemory>(size);
    at(pointer) = memory->bytes;
    driver.add(std::move(memory), *pointer);
  });
}

PTXSIM_API Status cuMemFreeHost(void* pointer) {
  return call([&] {
    driver.forbid_during_capture();
    driver.report_fault();
    if (pointer) driver.destroy<PinnedMemory>(pointer, kInvalidValue);
  });
}

PTXSIM_API Status cuMemcpyHtoDAsync_v2(uint64_t target, const void* source, size_t size, void* stream) {
  return call([&] { enqueue_copy(stream, target, static_cast<std::byte*>(const_cast<void*>(source)), size, true); });
}

PTXSIM_API Status cuMemcpyDtoHAsync_v2(void* target, uint64_t source, size_t size, void* stream) {
  return call([&] { enqueue_copy(stream, source, static_cast<std::byte*>(target), size, false); });
}

PTXSIM_API Status cuMemcpyDtoDAsync_v2(uint64_t target, uint64_t source, size_t size, void* stream) {
  return call([&] {
    require(driver.memory.find(target, size) && driver.memory.find(source, size), "the copy is not within allocations");
    driver.enqueue(stream, [=](bool) {
      std::byte *to = driver.memory.find(target, size), *from = driver.memory.find(source, size);
      if (!to || !from) fail(kIllegalAddress, "a graph copies freed memory");
      std::memmove(to, from, size);
    });
  });
}

PTXSIM_API Status cuTensorMapEncodeTiled(void* map, int type, uint32_t rank, uint64_t address, const uint64_t* extents,
                                         const uint64_t* strides, const uint32_t* box, const uint32_t* steps,
                                         int interleave, int swizzle, int l2_promotion, int fill) {
  return call([&] {
    constexpr int kFirstWithMaps = 90;
    if (driver.model().sm < kFirstWithMaps) fail(kNotSupported, "sm_{} has no tensor maps", driver.model().sm);
    require(map && std::bit_cast<uintptr_t>(map) % TensorMap::kAlignment == 0, "the map is not aligned to 64 bytes");
    const TensorMap encoded =
        TensorMap::encode({type, rank, address, extents, strides, box, steps, interleave, swizzle, l2_promotion, fill});
    std::memset(map, 0, TensorMap::kBytes);
    std::memcpy(map, &encoded, sizeof encoded);
  });
}

// Streams, graphs and events.

PTXSIM_API Status cuStreamCreate(void** stream, unsigned flags) {
  return call([&] {
    require(flags <= 1, "unknown flags");
    create<Stream>(stream).blocking = flags == 0;
  });
}

PTXSIM_API Status cuStreamDestroy_v2(void* stream) {
  return call([&] { driver.destroy<Stream>(stream); });
}

PTXSIM_API Status cuStreamSynchronize(void* handle) {
  return call([&] {
    driver.forbid_on_capturing(handle);
    driver.forbid_during_capture();
    if (Stream* stream = driver.stream(handle)) stream->unfinished.reset();
    driver.report_fault();
  });
}

PTXSIM_API Status cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  return call([&] { driver.enqueue(stream, [=](bool) { function(argument); }); });
}

PTXSIM_API Status cuStreamBeginCapture_v2(void* handle, int mode) {
  return call([&] {
    require(mode >= 0 && mode <= 2, "unknown capture mode");
    Stream* stream = driver.stream(handle);
    if (!stream) fail(kCaptureUnsupported, "a default stream cannot capture");
    if (stream->capture) fail(kIllegalState, "the stream is already capturing");
    stream->unfinished.reset();
    stream->capture = {static_cast<CaptureMode>(mode), std::this_thread::get_id()};
  });
}

PTXSIM_API Status cuStreamEndCapture(void* handle, void** graph) {
  return call([&] {
    at(graph) = nullptr;
    Stream* stream = driver.stream(handle);
    if (!stream || !stream->capture) fail(kIllegalState, "the stream is not capturing");
    if (stream->capture->mode != CaptureMode::Relaxed && stream->capture->thread != std::this_thread::get_id()) {
      fail(kCaptureWrongThread, "another thread began the capture");
    }
    stream->unfinished.reset();
    Stream::Capture capture = *std::exchange(stream->capture, std::nullopt);
    if (capture.spoiled) throw Error{kCaptureInvalidated};
    create<Graph>(graph).nodes = std::move(capture.nodes);
  });
}

PTXSIM_API Status cuGraphInstantiateWithFlags(void** executable, void* graph, uint64_t /*flags*/) {
  return call([&] {
    const Graph& source = driver.get<Graph>(graph, kInvalidValue);
    GraphExec& ready = create<GraphExec>(executable);
    ready.source = graph;
    ready.nodes = source.nodes;
  });
}

PTXSIM_API Status cuStreamGetCaptureInfo_v2(void* handle, int* status, uint64_t* id, void** graph, void*** nodes,
                                            size_t* count) {
  return call([&] {
    require(!id && !graph, "only the status and the dependencies are simulated");
    Stream* stream = driver.stream(handle);
    at(status) = !stream || !stream->capture ? 0 : stream->capture->spoiled ? 2 : 1;
    if (*status == 1 && nodes) *nodes = &stream->capture->last;
    if (*status == 1 && count) *count = stream->capture->last != nullptr;
  });
}

// The node is one of the graph that was instantiated, which must still exist. That graph's launch changes too.
PTXSIM_API Status cuGraphExecKernelNodeSetParams(void* executable, void* handle, const void* given) {
  return call([&] {
    const Graph& source = driver.get<Graph>(driver.get<GraphExec>(executable, kInvalidValue).source, kInvalidValue);
    const auto node = std::ranges::find(source.nodes, handle, [](const Node& one) -> const void* { return &one; });
    const auto& [function, grid, block, shared_bytes, arguments, extra] =
        at(static_cast<const KernelNodeParameters*>(given));
    require(node != source.nodes.end() && node->launch, "that is not a kernel node of the graph");
    require(node->function == function, "changing a node's kernel is not simulated");
    Launch launch = make_launch(function, {grid, block, shared_bytes, nullptr}, arguments, extra);
    launch.overlaps = node->launch->overlaps;
    *node->launch = std::move(launch);
  });
}

PTXSIM_API Status cuStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return call([&] {
    require(flags == 0, "unknown flags");
    driver.get<Event>(event);
    driver.forbid_on_capturing(stream);
  });
}

// Work is done as it is queued.
PTXSIM_API Status cuStreamQuery(void* handle) { return cuStreamSynchronize(handle); }

PTXSIM_API Status cuGraphLaunch(void* executable, void* handle) {
  return call([&] {
    const GraphExec& graph = driver.get<GraphExec>(executable, kInvalidValue);
    driver.forbid_on_capturing(handle);
    driver.enqueue(handle, [&](bool) {
      for (const Node& node : graph.nodes) node.work(true);
    });
  });
}

PTXSIM_API Status cuGraphDestroy(void* graph) {
  return call([&] { driver.destroy<Graph>(graph, kInvalidValue); });
}

PTXSIM_API Status cuGraphExecDestroy(void* executable) {
  return call([&] { driver.destroy<GraphExec>(executable, kInvalidValue); });
}

PTXSIM_API Status cuEventCreate(void** event, unsigned flags) {
  constexpr unsigned kDisableTiming = 2;
  return call([&] { create<Event>(event).timed = !(flags & kDisableTiming); });
}

PTXSIM_API Status cuEventDestroy_v2(void* event) {
  return call([&] { driver.destroy<Event>(event); });
}

PTXSIM_API Status cuEventRecord(void* handle, void* stream_handle) {
  return call([&] {
    Event& event = driver.get<Event>(handle);
    const Stream* stream = driver.stream(stream_handle);
    event.captured = stream && stream->capture;
    event.time = std::chrono::steady_clock::now();
    event.graphs_before = calls["cuGraphLaunch"];
  });
}

PTXSIM_API Status cuEventSynchronize(void* handle) {
  return call([&] {
    const Event& event = driver.get<Event>(handle);
    if (event.captured) fail(kCapturedEvent, "the event was last recorded during capture");
    driver.forbid_during_capture();
    driver.report_fault();
    calls["waits behind a graph"] += calls["cuGraphLaunch"] > event.graphs_before;
  });
}

PTXSIM_API Status cuEventQuery(void* event) { return cuEventSynchronize(event); }

// This is the time that the simulation took, which says nothing about a GPU.
PTXSIM_API Status cuEventElapsedTime(float* milliseconds, void* first, void* second) {
  return call([&] {
    const Event &start = driver.get<Event>(first), &end = driver.get<Event>(second);
    if (start.captured || end.captured) fail(kCapturedEvent, "an event was last recorded during capture");
    if (!start.time || !end.time || !start.timed || !end.timed) fail(kInvalidHandle, "an event holds no time");
    driver.report_fault();
    at(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}

// Modules and launches.

PTXSIM_API Status cuLinkCreate_v2(unsigned count, const int* options, void** values, void** linker) {
  return call([&] { create<Linker>(linker).log = find_log(count, options, values); });
}

PTXSIM_API Status cuLinkAddData_v2(void* handle, int type, const char* data, size_t size, const char* /*name*/,
                                   unsigned count, const int* options, void** values) {
  return call([&] {
    constexpr int kPtx = 1;
    Linker& linker = driver.get<Linker>(handle);
    require(type == kPtx && data && linker.image.empty(), "the simulator links exactly one PTX input");
    require(size > 0 && (std::memchr(data, 0, size) || data[size] == 0), "PTX must end in a null character");
    const JitLog log = find_log(count, options, values);
    compile(data, log.text ? log : linker.log);
    linker.image = fmt::format("{}{}", kImageTag, data);
  });
}

PTXSIM_API Status cuLinkComplete(void* handle, void** image, size_t* size) {
  return call([&] {
    Linker& linker = driver.get<Linker>(handle);
    require(!linker.image.empty(), "there is nothing to link");
    at(image) = linker.image.data();
    if (size) *size = linker.image.size() + 1;
  });
}

PTXSIM_API Status cuLinkDestroy(void* handle) {
  return call([&] {
    std::ranges::fill(driver.get<Linker>(handle).image, '\0');  // The image dies with the linker; let that show.
    driver.destroy<Linker>(handle);
  });
}

PTXSIM_API Status cuModuleLoadDataEx(void** handle, const char* image, unsigned count, const int* options,
                                     void** values) {
  return call([&] {
    std::string_view text = &at(image);
    if (text.starts_with("\177ELF")) fail(kNoBinaryForGpu, "the simulator cannot run a real cubin");
    if (text.starts_with(kImageTag)) text.remove_prefix(kImageTag.size());
    if (text.find(".version") == text.npos) fail(kInvalidImage, "the image is not PTX");
    std::vector<Kernel> kernels = compile(text, find_log(count, options, values));
    Module& module = create<Module>(handle);
    for (Kernel& kernel : kernels) {
      Function& function = create<Function>(&module.functions[kernel.name]);
      function.dynamic_shared_limit = kStaticSharedLimit - std::min(kernel.static_shared_bytes, kStaticSharedLimit);
      function.kernel = std::move(kernel);
    }
  });
}

PTXSIM_API Status cuModuleUnload(void* module) {
  return call([&] {
    for (const auto& [name, function] : driver.get<Module>(module).functions) driver.destroy<Function>(function);
    driver.destroy<Module>(module);
  });
}

PTXSIM_API Status cuModuleGetFunction(void** function, void* module, const char* name) {
  return call([&] {
    const auto& functions = driver.get<Module>(module).functions;
    const auto found = functions.find(&at(name));
    if (found == functions.end()) fail(kNotFound, "the module has no kernel '{}'", name);
    at(function) = found->second;
  });
}

PTXSIM_API Status cuFuncSetAttribute(void* handle, int which, int value) {
  return call([&] {
    constexpr int kMaxDynamicShared = 8, kCarveout = 9;
    Function& function = driver.get<Function>(handle);
    if (which == kCarveout) return require(value >= -1 && value <= 100, "the carveout is a percentage");
    require(which == kMaxDynamicShared, "that attribute cannot be set");
    const int limit = driver.model().shared_opt_in - function.kernel.static_shared_bytes;
    if (value < 0 || value > limit) fail(kInvalidValue, "dynamic shared memory ends at {} bytes, not {}", limit, value);
    function.dynamic_shared_limit = value;
  });
}

PTXSIM_API Status cuLaunchKernel(void* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                                 unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                                 void** arguments, void** extra) {
  const LaunchConfig config{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return call([&] { enqueue_launch(handle, config, arguments, extra); });
}

PTXSIM_API Status cuLaunchKernelEx(const void* config, void* handle, void** arguments, void** extra) {
  return call([&] { enqueue_launch(handle, at(static_cast<const LaunchConfig*>(config)), arguments, extra); });
}
