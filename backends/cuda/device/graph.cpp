#include "backends/cuda/device/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <typeinfo>
#include <utility>

namespace rlxc::cuda {
namespace {

constexpr Grid kMostGroups = {INT32_MAX, 65535, 65535};

// A graph keeps hold of the allocations that it copies. The caller may free one of its own, and get another at the same
// address, so those copies stay outside.
bool is_foreign(const Copy& copy) {
  const auto is_callers = [](const Allocation& memory) {
    return typeid(memory) == typeid(Allocation) && !memory.host.data();
  };
  return is_callers(*copy.from.memory) || is_callers(*copy.to.memory);
}

// What a graph holds of a copy. It keeps no memory alive, and tells a new allocation from one that lay there before.
struct CopyNode {
  std::weak_ptr<Allocation> source, target;
  int64_t from, to, size;

  bool is(const Copy& copy) const {
    return source.lock() == copy.from.memory && target.lock() == copy.to.memory && from == copy.from.offset &&
           to == copy.to.offset && size == copy.from.size;
  }
};

// What a graph holds of a piece of a launch.
struct KernelNode {
  int kernel;
  Grid count;
  std::vector<uint64_t> words;
  Handle handle = nullptr;  // If the driver has said.
};

// A kernel's parameters, before its tensor maps.
void write_words(const Launch& launch, const Piece& piece, std::vector<uint64_t>& words) {
  words.assign(piece.first.begin(), piece.first.end());
  for (const Region& buffer : launch.buffers) words.push_back(buffer.address());
  words.insert(words.end(), launch.scalars.begin(), launch.scalars.end());
}

// The driver takes no empty tensor, and kernels copy nothing from one.
int encode(const Driver& cu, const TensorMap& map, const Launch& launch, EncodedTensorMap& encoded) {
  std::array<uint64_t, TensorMap::kRank> extents = {}, strides = {};
  std::ranges::transform(map.extents, extents.begin(),
                         [&](uint32_t i) { return std::max<int64_t>(launch.scalars[i], 1); });
  std::ranges::transform(map.strides, strides.begin(),
                         [&](uint32_t i) { return std::max<int64_t>(launch.scalars[i], 16); });
  const std::array<uint32_t, TensorMap::kRank> steps = {1, 1, 1};
  const int type = map.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                   : map.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                            : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const int swizzle = map.swizzle_bytes == 0    ? CU_TENSOR_MAP_SWIZZLE_NONE
                      : map.swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                      : map.swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                : CU_TENSOR_MAP_SWIZZLE_128B;
  return cu.cuTensorMapEncodeTiled(&encoded, type, TensorMap::kRank,
                                   std::bit_cast<void*>(launch.buffers[map.buffer].address()), extents.data(),
                                   strides.data(), map.box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

class GraphRecording final : public Recording {
 public:
  GraphRecording(const Functions& functions, Job first)
      : Recording(std::move(first)), functions_(functions), gpu_(functions.gpu()), cu(gpu_.cu) {
    const Owned current = gpu_.enter();
    Handle stream = nullptr;
    gpu_.check(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    stream_ = gpu_.own(stream, cu.cuStreamDestroy_v2);
    end_ = create_event(CU_EVENT_DISABLE_TIMING);
    capture();
  }

  ~GraphRecording() override { wait_ignoring_errors(); }

  // Copies that have changed once will change again, so from then on they stay outside the graph.
  void update() override {
    const Owned current = gpu_.enter();
    if (graph_ && captures_copies_ && !has_same_copies()) {
      captures_copies_ = false;
    } else if (graph_ && !has_collectives_ && update_kernels()) {
      return;
    }
    capture();
  }

  void run(std::span<Interval> times) override {
    const Owned current = gpu_.enter();
    while (!times.empty() && events_.size() <= times.size()) events_.push_back(create_event(0));
    drain(submit(stream_.get(), !times.empty()), stream_.get());
    for (size_t i = 0; i < times.size(); ++i) times[i] = {seconds_until(i), seconds_until(i + 1)};
  }

  // It joins the stream of `after`, which orders the two at no cost.
  void start(Recording* after) override {
    const auto* earlier = dynamic_cast<const GraphRecording*>(after);
    const bool joins = earlier && !earlier->is_on_callers_stream_;
    if (joins) stream_ = earlier->stream_;
    queue(stream_.get(), joins ? nullptr : earlier);
    is_on_callers_stream_ = false;
  }

  void start_on(uint64_t stream, Recording* after) override {
    queue(std::bit_cast<Handle>(stream), dynamic_cast<const GraphRecording*>(after));
    is_on_callers_stream_ = true;
  }

  void wait() override {
    if (!std::exchange(is_started_, false)) return;
    const Owned current = gpu_.enter();
    gpu_.check(
        has_collectives_ ? functions_.nccl().await(cu.cuEventQuery, end_.get()) : cu.cuEventSynchronize(end_.get()),
        "run a job");
  }

 private:
  enum class Copies : uint8_t { Captured, Others };

  Owned create_event(unsigned flags) const {
    Handle event = nullptr;
    gpu_.check(cu.cuEventCreate(&event, flags), "create an event");
    return gpu_.own(event, cu.cuEventDestroy_v2);
  }

  void queue(Handle stream, const GraphRecording* earlier) {
    const Owned current = gpu_.enter();
    int result = earlier ? cu.cuStreamWaitEvent(stream, earlier->end_.get(), 0) : 0;
    if (result == 0) result = submit(stream, false);
    if (result == 0) result = cu.cuEventRecord(end_.get(), stream);
    if (result != 0) drain(result, stream);
    is_started_ = true;
  }

  int submit(Handle stream, bool is_timed) {
    int result = copy(job.uploads, Copies::Others, stream);
    if (result == 0) result = graph_ && !is_timed ? cu.cuGraphLaunch(graph_.get(), stream) : enqueue(stream, is_timed);
    if (result == 0) result = copy(job.downloads, Copies::Others, stream);
    check_collectives();
    return result;
  }

  // Even if the job failed to start, some of it may have, and must end before its memory is freed.
  void drain(int started, Handle stream) const {
    const int finished =
        has_collectives_ ? functions_.nccl().await(cu.cuStreamQuery, stream) : cu.cuStreamSynchronize(stream);
    gpu_.check(started != 0 ? started : finished, "run a job");
  }

  // In the thread-local mode, the program's other threads may go on allocating meanwhile. A graph that is destroyed
  // while it runs lasts until it ends.
  void capture() {
    graph_ = nullptr;
    kernels_.clear();
    copies_.clear();
    has_collectives_ =
        std::ranges::any_of(job.launches, [](const Launch& launch) { return launch.collective.has_value(); });
    if (job.launches.empty()) return;
    functions_.prepare(job);
    gpu_.check(cu.cuStreamBeginCapture_v2(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin a graph");
    Handle captured = nullptr, ready = nullptr;
    const int enqueued = enqueue(stream_.get(), false), ended = cu.cuStreamEndCapture(stream_.get(), &captured);
    captured_ = gpu_.own(captured, cu.cuGraphDestroy);
    check_collectives();
    gpu_.check(enqueued != 0 ? enqueued : ended, "capture a graph");
    gpu_.check(cu.cuGraphInstantiateWithFlags(&ready, captured, 0), "instantiate a graph");
    graph_ = gpu_.own(ready, cu.cuGraphExecDestroy);
    for (const Copy* one : captured_copies()) {
      copies_.push_back({one->from.memory, one->to.memory, one->from.offset, one->to.offset, one->from.size});
    }
  }

  bool is_captured(const Copy& one) const { return captures_copies_ && !is_foreign(one); }

  std::vector<const Copy*> captured_copies() const {
    std::vector<const Copy*> found;
    for (const std::vector<Copy>* copies : {&job.uploads, &job.downloads}) {
      for (const Copy& one : *copies) {
        if (one.from.size > 0 && is_captured(one)) found.push_back(&one);
      }
    }
    return found;
  }

  bool has_same_copies() const {
    return std::ranges::equal(copies_, captured_copies(),
                              [](const CopyNode& node, const Copy* one) { return node.is(*one); });
  }

  // Sets the nodes whose grids or parameters have changed. Launches that are queued keep the old ones. Returns false if
  // the job needs other nodes, or the driver declines.
  bool update_kernels() {
    auto node = kernels_.begin();
    for (const Launch& launch : job.launches) {
      for (const Piece& piece : split_launch(launch, kMostGroups, HUGE_VAL)) {
        if (node == kernels_.end() || node->kernel != launch.kernel) return false;
        write_words(launch, piece, words_);
        if (words_ != node->words || piece.count != node->count) {
          const auto set = [&](const KernelNodeParameters& parameters) {
            return cu.cuGraphExecKernelNodeSetParams(graph_.get(), node->handle, &parameters);
          };
          if (!node->handle || with_parameters(launch, piece, set) != 0) return false;
          node->words = words_;
          node->count = piece.count;
        }
        ++node;
      }
    }
    return node == kernels_.end();
  }

  void check_collectives() const {
    if (nccl_result_ != 0) functions_.nccl().check(nccl_result_, "start a collective");
  }

  // Unless it is timed, this is the capture. Returns the first failure, since the caller must still end that, or drain
  // the stream.
  int enqueue(Handle stream, bool is_timed) {
    int result = copy(job.uploads, Copies::Captured, stream);
    const auto stamp = [&](size_t event) {
      if (result == 0 && is_timed) result = cu.cuEventRecord(events_[event].get(), stream);
    };
    stamp(0);
    bool follows_kernel = false;  // And not a copy, a collective or an event, which a kernel must not overtake.
    for (size_t i = 0; i < job.launches.size(); ++i) {
      const Launch& next = job.launches[i];
      if (is_timed || next.collective) follows_kernel = false;
      if (next.collective && result == 0 && nccl_result_ == 0) nccl_result_ = functions_.nccl().enqueue(next, stream);
      for (const Piece& piece : split_launch(next, kMostGroups, HUGE_VAL)) {
        if (result == 0) result = launch(next, piece, follows_kernel, stream);
        if (result == 0 && !is_timed) kernels_.push_back({next.kernel, piece.count, words_, last_node(stream)});
        follows_kernel = true;
      }
      stamp(i + 1);
    }
    return result != 0 ? result : copy(job.downloads, Copies::Captured, stream);
  }

  Handle last_node(Handle stream) const {
    int status = 0;
    const Handle* nodes = nullptr;
    size_t count = 0;
    if (!cu.cuStreamGetCaptureInfo_v2 || !cu.cuGraphExecKernelNodeSetParams) return nullptr;
    const int result = cu.cuStreamGetCaptureInfo_v2(stream, &status, nullptr, nullptr, &nodes, &count);
    return result == 0 && count == 1 ? *nodes : nullptr;
  }

  int copy(const std::vector<Copy>& copies, Copies which, Handle stream) const {
    for (const Copy& one : copies) {
      const auto& [from, to] = one;
      if (from.size == 0 || is_captured(one) != (which == Copies::Captured)) continue;
      const int result =
          from.memory->host.data() ? cu.cuMemcpyHtoDAsync_v2(to.address(), from.bytes().data(), from.size, stream)
          : to.memory->host.data() ? cu.cuMemcpyDtoHAsync_v2(to.bytes().data(), from.address(), from.size, stream)
                                   : cu.cuMemcpyDtoDAsync_v2(to.address(), from.address(), from.size, stream);
      if (result != 0) return result;
    }
    return 0;
  }

  // Leaves the piece's words in `words_`.
  template <class Use>
  int with_parameters(const Launch& launch, Piece piece, const Use& use) {
    write_words(launch, piece, words_);
    std::vector<void*> pointers(words_.size());
    std::ranges::transform(words_, pointers.begin(), [](uint64_t& word) { return &word; });
    const Functions::Function& function = functions_[launch.kernel];
    std::vector<EncodedTensorMap> maps(function.tensor_maps.size());
    for (size_t i = 0; i < maps.size(); ++i) {
      if (const int result = encode(cu, function.tensor_maps[i], launch, maps[i]); result != 0) return result;
      pointers.push_back(&maps[i]);
    }
    if (function.processors > 0) piece.count[0] = std::min<int64_t>(piece.count[0], function.processors);
    KernelNodeParameters parameters{
        function.handle, {}, function.threads, static_cast<unsigned>(function.shared_bytes), pointers.data(), nullptr};
    std::ranges::copy(piece.count, parameters.grid.begin());
    return use(parameters);
  }

  int launch(const Launch& launch, const Piece& piece, bool follows_kernel, Handle stream) {
    return with_parameters(launch, piece, [&](const KernelNodeParameters& given) {
      const auto& [function, grid, block, shared_bytes, parameters, extra] = given;
      if (follows_kernel && functions_[launch.kernel].starts_early) {
        const LaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
        const LaunchConfig config{grid, block, shared_bytes, stream, &early, 1};
        return cu.cuLaunchKernelEx(&config, function, parameters, extra);
      }
      return cu.cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, stream,
                               parameters, extra);
    });
  }

  double seconds_until(size_t event) {
    float milliseconds = 0;
    gpu_.check(cu.cuEventElapsedTime(&milliseconds, events_[0].get(), events_[event].get()), "read an event");
    return milliseconds / 1e3;
  }

  const Functions& functions_;
  const Gpu& gpu_;
  const Driver& cu;
  bool has_collectives_ = false, captures_copies_ = true;
  std::shared_ptr<void> stream_;
  Owned captured_, graph_, end_;  // The nodes belong to the first.
  std::vector<KernelNode> kernels_;
  std::vector<CopyNode> copies_;
  std::vector<uint64_t> words_;
  bool is_started_ = false, is_on_callers_stream_ = false;
  std::vector<Owned> events_;
  int nccl_result_ = 0;  // The first failure.
};

}  // namespace

std::unique_ptr<Recording> record_graph(const Functions& functions, Job job) {
  return std::make_unique<GraphRecording>(functions, std::move(job));
}

}  // namespace rlxc::cuda
